#pragma once

#include <cstdint>
#include <span>

#include "kernels/tile.h"

namespace bitwright::kernels {

/// The grids of a tile.
struct TileGrids {
  Levels levels;
  std::int64_t group = 0;
  std::span<const float> scales;   ///< [groups][16]
  std::span<const float> offsets;  ///< [groups][16]
};

/// Part of a row-major matrix.
struct MatrixView {
  const float* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t stride = 0;
};

/// A tile's columns depend on each other in turn. But what reaches a stretch of so many from
/// outside it is one product, which idle threads can share.
inline constexpr std::int64_t kStretchColumns = 256;

/// sums[matrix.rows][16] += matrix x tile[matrix.cols][16], on all threads
void multiply_add(const MatrixView& matrix, const float* tile, float* sums);

/// Gives each weight its nearest level.
void round_plainly(const TileGrids& grids, std::span<const float> weights, std::span<float> levels);

/// errors = weights - (scale x levels + offset)
void rounding_errors(const TileGrids& grids, std::span<const float> weights,
                     std::span<const float> levels, std::span<float> errors);

/// Rounds columns in `order`. Step j aims at its weight plus sum over l < j of feedback[j][l] x the
/// error of step l. `feedback` is [columns][columns]; `scratch` is as large as the tile.
void round_with_feedback(const TileGrids& grids, std::span<const float> weights,
                         std::span<const std::int32_t> order, const float* feedback,
                         std::span<float> levels, std::span<float> scratch);

/// One pass of coordinate descent on e^T H e over the columns of one group, whose grid is the only
/// one in `grids`. `hessian` is H's diagonal block; `pull` holds H e, and is used up.
void descend_levels(const TileGrids& grids, const MatrixView& hessian, std::span<float> pull,
                    std::span<float> levels);

}  // namespace bitwright::kernels
