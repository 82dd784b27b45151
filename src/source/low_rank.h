#pragma once

#include <cstdint>
#include <span>

#include "checkpoint/safetensors.h"

namespace bitwright {

/// A view of a tensor of floats. Entry (i, k) is element `first + i x step + k x rank_step`.
struct LowRankFactor {
  const StoredTensor* tensor = nullptr;  ///< null if every entry is 1
  std::int64_t first = 0;
  std::int64_t step = 1;
  std::int64_t rank_step = 1;
  std::int64_t piece_step = 0;  ///< added to `first` for each piece of a Location

  /// The same view, from entry (i, 0) on.
  [[nodiscard]] LowRankFactor from(std::int64_t i) const {
    return {tensor, first + i * step, step, rank_step, piece_step};
  }
};

/// What an adapter adds to a matrix: at (i, j), `scale` x the sum over k of rows(i, k) cols(j, k).
struct LowRank {
  LowRankFactor rows;
  LowRankFactor cols;
  std::int64_t rank = 0;  ///< 0 if nothing is added
  float scale = 1;

  /// Adds to `values`, which are rows of length `width` from `first_row` on. Refuses a NaN or an
  /// infinity.
  void add_to(std::span<float> values, std::int64_t width, std::int64_t first_row = 0,
              std::int64_t piece = 0) const;
};

}  // namespace bitwright
