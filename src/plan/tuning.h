#pragma once

#include "plan/budget.h"
#include "plan/speed.h"

// Planning for time as well as KL. Each clock's time is added to the costs, at some rate.
namespace bitwright {

/// A file is about as fast as another from this share of its speed up.
inline constexpr double kAboutAsFast = 0.95;

/// Takes the type that is faster on a CPU wherever that costs almost nothing.
Choice spend_with_an_eye_on_speed(const CostTable& table, const Budget& budget,
                                  const FileBytes& file_bytes, Progress& progress);

struct Pace {
  Backend backend = Backend::Cpu;
  std::vector<std::string> types;  ///< of each unit in the model to keep up with
  std::vector<std::pair<std::size_t, std::size_t>> pairs;  ///< units that are fast only in one type
  std::string preset;                                      ///< that model's name
};

/// Spends the budget so that every clock keeps up with `pace`, or comes as near as it can.
Choice spend_at_pace(const CostTable& table, const Budget& budget, Solver solver, const Pace& pace,
                     const FileBytes& file_bytes);

/// Names the clock that is furthest behind `pace`, unless all keep up.
void warn_if_slow(const CostTable& table, const Choice& choice, const Pace& pace,
                  Progress& progress);

}  // namespace bitwright
