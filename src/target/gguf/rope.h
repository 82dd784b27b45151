#pragma once

#include <string_view>
#include <vector>

#include "family/architecture.h"
#include "target/gguf/header.h"

namespace bitwright::gguf {

inline constexpr std::string_view kRopeDivisorsName = "rope_freqs.weight";

/// What each unscaled frequency is divided by, for a scaling that keys cannot express: Llama 3's,
/// and YaRN with its own ramp, since llama.cpp ignores the keys for the betas. Otherwise empty.
std::vector<float> rope_divisors(const Architecture& model);

/// Adds the keys that go with rope_divisors(model). `prefix` is the graph's name.
void add_rope(Metadata& metadata, std::string_view prefix, const Architecture& model);

}  // namespace bitwright::gguf
