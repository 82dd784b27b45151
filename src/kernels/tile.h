#pragma once

#include <cstdint>
#include <span>

#include "kernels/levels.h"

// A tile holds 16 rows of a matrix as [columns][16], so that each row keeps to one SIMD lane and no
// kernel needs a horizontal sum. Values that belong to groups are laid out as [groups][16].
namespace bitwright::kernels {

inline constexpr std::int64_t kTileRows = 16;

/// Fills a tile from 16 rows.
void gather_tile(std::span<const float* const, kTileRows> rows, std::span<float> tile);

/// Copies a tile out to 16 rows.
void scatter_tile(std::span<const float> tile, std::span<float* const, kTileRows> rows);

/// The code of each level. The layout is free.
void encode_levels(const Levels& levels, std::span<const float> values,
                   std::span<std::uint8_t> codes);

}  // namespace bitwright::kernels
