#pragma once

#include <string_view>
#include <vector>

#include "target/gguf/metadata.h"

namespace bitwright::gguf {

inline constexpr std::string_view kRopeDivisorsName = "rope_freqs.weight";

/// What each unscaled frequency is divided by, for a scaling that keys cannot express: Llama 3's,
/// and YaRN with its own ramp, since llama.cpp ignores the keys for the betas. Otherwise empty.
std::vector<float> rope_divisors(const Graph& graph, const Architecture& model);

/// The width that turns, and the base.
void add_rope_base(Keys& keys);

/// The keys that go with rope_divisors. A `log_multiplier` is for a graph that multiplies scores by
/// the square of (the rope's magnitude) x (1 + this x ln(factor)).
/// Some of those take the magnitude from a `gain` of their own.
void add_rope_scaling(Keys& keys, float log_multiplier = 0, std::optional<double> gain = {});

/// Both.
void add_rope(Keys& keys);

}  // namespace bitwright::gguf
