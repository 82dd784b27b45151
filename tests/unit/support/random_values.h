#pragma once

#include <cmath>
#include <numbers>
#include <vector>

#include "base/random.h"

namespace bitwright {

/// Seeded standard normal values, times `deviation`.
inline std::vector<float> gaussian(std::int64_t count, std::uint64_t seed, double deviation = 1) {
  std::vector<float> values(count);
  for (std::uint64_t i = 0; i < values.size(); ++i) {
    const double radius = std::sqrt(-2 * std::log(1 - keyed_uniform({seed, i, 0})));
    const double angle = 2 * std::numbers::pi * keyed_uniform({seed, i, 1});
    values[i] = static_cast<float>(deviation * radius * std::cos(angle));
  }
  return values;
}

}  // namespace bitwright
