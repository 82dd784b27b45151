#pragma once

#include <hwy/aligned_allocator.h>

#include "codec/codec.h"
#include "kernels/grid_search.h"
#include "kernels/sweep.h"

namespace bitwright {

/// Cache-line aligned, so that no load of a tile's column straddles two lines.
using TileVector = hwy::AlignedVector<float>;

/// The grids of one tile of rows, always at values that the codec can store.
class TileGrid {
 public:
  TileGrid(const Codec& codec, std::int64_t cols, float global_scale);

  /// Spans each group's range, or searches for the grid with the least error as stored.
  void fit(const kernels::GridProblem& problem, bool search);

  /// The storable scale `away` places from the one nearest to `value`, for entry `at` of `scales`.
  [[nodiscard]] float stored_scale(std::int64_t at, float value, int away) const;

  /// The same for an offset that goes with `scale`.
  [[nodiscard]] float stored_offset(std::int64_t at, float scale, float value, int away) const;

  [[nodiscard]] kernels::TileGrids view() const;

  TileVector scales;         ///< [groups][16]
  TileVector offsets;        ///< [groups][16]
  TileVector block_scales;   ///< [blocks][16]; nested formats only
  TileVector block_offsets;  ///< [blocks][16]

 private:
  [[nodiscard]] std::int64_t block_of(std::int64_t at) const;
  [[nodiscard]] float zero_point(float scale, float offset, int away) const;
  void fit_blocks();
  void choose_stored(const kernels::GridProblem& problem);

  const Codec& codec_;
  std::int64_t group_;
  float global_scale_;
  int block_shift_ = 0;  // log2 of the groups in a block
  TileVector scale_candidates_;
  TileVector offset_candidates_;
  TileVector errors_;
};

/// Scales [rows, groups] for a codec whose groups span several rows.
std::vector<float> fit_shared_scales(const Codec& codec, std::span<const float> weights,
                                     std::span<const float> importance, bool search);

}  // namespace bitwright
