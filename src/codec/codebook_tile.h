#pragma once

#include <span>

#include "codec/encode.h"
#include "codec/tile_grid.h"

namespace bitwright {

/// Chooses the grids and the levels of a tile for a codec with a codebook. A group's scale is
/// chosen when the sweep reaches it, by the error that it really leaves.
void round_codebook_tile(const Codec& codec, const EncodeOptions& options,
                         std::span<const float> weights, TileGrid& grid, std::span<float> levels);

}  // namespace bitwright
