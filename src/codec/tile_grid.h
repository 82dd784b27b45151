#pragma once

#include <hwy/aligned_allocator.h>

#include "base/error.h"
#include "codec/grid_storage.h"
#include "kernels/sweep.h"

namespace bitwright {

/// Cache-line aligned, so that no load of a tile's column straddles two lines.
using TileVector = hwy::AlignedVector<float>;

/// The grids of one tile of rows, always at values that the codec can store.
class TileGrid {
 public:
  TileGrid(const Codec& codec, std::int64_t cols, float global_scale, int tries = 0);

  /// Spans each group's range, or searches for the grid with the least error as stored.
  void fit(const kernels::GridProblem& problem, bool search);

  /// Those of the block that holds entry `at` of `scales`; zeros if the format has no blocks.
  [[nodiscard]] Grid units(std::int64_t at) const {
    if (block_scales.empty()) return {};
    return {.scale = block_scales[block_of(at)], .offset = block_offsets[block_of(at)]};
  }

  [[nodiscard]] kernels::TileGrids view() const;

  GridStorage storage;
  TileVector scales;         ///< [groups][16]
  TileVector offsets;        ///< [groups][16]
  TileVector block_scales;   ///< [blocks][16]; nested formats only
  TileVector block_offsets;  ///< [blocks][16]

 private:
  [[nodiscard]] std::int64_t block_of(std::int64_t at) const {
    return ((at / kernels::kTileRows) >> block_shift_) * kernels::kTileRows +
           at % kernels::kTileRows;
  }
  void fit_blocks();
  void choose_stored(const kernels::GridProblem& problem);

  const Codec& codec_;
  std::int64_t group_;
  int block_shift_ = 0;  // log2 of the groups in a block
  TileVector scale_candidates_;
  TileVector offset_candidates_;
  TileVector errors_;
};

/// For a scale that overflows its stored type.
InputError scales_refusal(const Codec& codec);

/// Scales [rows, groups] for a codec whose groups span several rows.
std::vector<float> fit_shared_scales(const Codec& codec, std::span<const float> weights,
                                     std::span<const float> importance, bool search);

}  // namespace bitwright
