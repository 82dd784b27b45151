#pragma once

#include <span>
#include <string_view>

#include "plan/costs.h"

// What llama.cpp's products take in time, by their type.
namespace bitwright {

enum class Backend : std::uint8_t { Cpu, Cuda, Metal };
enum class Machine : std::uint8_t { Avx2, Avx512, Cuda, Metal };
enum class Phase : std::uint8_t { Prompt, Generation };

/// One of the times that a user waits for.
struct Clock {
  Machine machine;
  Phase phase;
};

/// For a CPU, those of both kinds, so that a plan does not depend on where it was made.
std::vector<Clock> clocks_of(Backend backend);

/// For a CPU, the kind that is more like this one.
Machine machine_of(Backend backend);

/// "a CPU with AVX2"
std::string_view machine_name(Machine machine);

/// For one token, in units that only the same clock shares.
double time_of(Clock clock, const CostUnit& unit, std::string_view type);

/// The sum over a table, for a type of each unit.
double time_of(Clock clock, const CostTable& table, std::span<const std::string> types);

std::vector<std::string> chosen_types(const CostTable& table, const Choice& choice);

}  // namespace bitwright
