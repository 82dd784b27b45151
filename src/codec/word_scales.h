#pragma once

#include "codec/grid_storage.h"

// Which scales are tried for a group of a codebook type.
namespace bitwright {

inline constexpr int kWordScaleTries = 5;

/// A scale under which a group is about as strong as a word, and its peak not far out of reach.
BITWRIGHT_HOST_DEVICE float guess_word_scale(float mean_square, float peak, float word_strength,
                                             float reach) {
  constexpr float kPeakReached = 0.9F;
  return std::max(kPeakReached * peak / reach, std::sqrt(mean_square) / word_strength);
}

/// The unit of a block whose loudest group has this guess.
BITWRIGHT_HOST_DEVICE float word_unit(float guess, int top_step) {
  constexpr float kLoudest = 0.84F;  // of the top step, which leaves room to try larger scales
  return guess / (kLoudest * static_cast<float>(top_step));
}

/// A scale is an odd multiple of its block's unit.
BITWRIGHT_HOST_DEVICE float word_scale_to_try(float unit, int top_step, float guess, int k) {
  const std::array<float, kWordScaleTries> stretches{1.0F, 0.9F, 1.1F, 0.8F, 1.2F};
  const float steps = unit == 0 ? 0 : stretches[k] * guess / unit;
  return unit * (2 * nearest_integer((steps - 1) / 2, 0, static_cast<float>(top_step - 1) / 2) + 1);
}

}  // namespace bitwright
