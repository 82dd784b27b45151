#pragma once

#include <cstdint>
#include <initializer_list>

namespace bitwright {

/// Random bits that depend on `keys` alone, so that no draw depends on batching or threads.
constexpr std::uint64_t keyed_bits(std::initializer_list<std::uint64_t> keys) {
  std::uint64_t state = 0;
  for (const std::uint64_t key : keys) {  // one SplitMix64 step a key
    state += key + 0x9E3779B97F4A7C15;
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB;
    state ^= state >> 31;
  }
  return state;
}

/// Uniform in [0, 1).
constexpr double keyed_uniform(std::initializer_list<std::uint64_t> keys) {
  return static_cast<double>(keyed_bits(keys) >> 11) * 0x1p-53;
}

}  // namespace bitwright
