#pragma once

#include <span>

#include "codec/tile_grid.h"

namespace bitwright {

/// Lowers e^T H e for each row of a rounded tile, a group at a time: the grid moves to the storable
/// one nearest the least-squares fit of its levels, then each level takes its best value given the
/// rest. No step raises the error. `hessian` is [columns][columns].
void refit_tile(const Codec& codec, const float* hessian, std::span<const float> weights,
                TileGrid& grid, std::span<float> levels);

}  // namespace bitwright
