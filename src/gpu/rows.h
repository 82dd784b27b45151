#pragma once

#include "codec/grid_storage.h"
#include "kernels/one_lane.h"

// What the GPU's kernels work on: one tile from every block of rows of several matrices, which
// have one width and may differ in all else. Arrays are row-major.
namespace bitwright::gpu {

namespace lane = kernels::one_lane;

/// As kernels::Codebook, with no words for another type.
struct Words {
  const float* values = nullptr;
  int count = 0;
  int width = 0;
  kernels::Spelling spelling = kernels::Spelling::AnySigns;
  float strength = 0;
  float reach = 0;
};

/// One of the matrices, with its EncodeOptions and the arrays of its Quantized.
struct Member {
  GridStorage storage;
  lane::Nearest nearest;
  Words words;
  std::int64_t group;
  std::int64_t groups;           ///< in a row
  std::int64_t groups_in_block;  ///< 0 unless the format is nested
  bool own_grids;                ///< false if scales span rows, and so are given
  bool search;

  const float* weights;
  const float* importance;
  const float* shares;        ///< RowFeedback's, block after block
  const std::int32_t* order;  ///< null without feedback between columns, as are the next two
  const float* feedback;
  const float* hessian;

  std::uint8_t* codes;
  float* decoded;
  float* scales;
  float* offsets;
  float* block_scales;
  float* block_offsets;
  int* overflow;  ///< set to 1 if a value cannot be stored
};

/// Which row has a place in a tile.
struct Place {
  std::int32_t member = -1;  ///< negative for padding
  std::int32_t row = 0;
  std::int64_t shares = -1;  ///< where its tile's begin among its member's, if it has any
};

/// One of the rows, with its part of each working array.
struct Row {
  const Member& member;
  std::int64_t index;  ///< in its matrix
  std::int64_t cols;
  float* target;
  float* levels;
  float* errors;
  float* pull;
  float* h_q;
  float* h_1;

  [[nodiscard]] BITWRIGHT_HOST_DEVICE Grid grid(std::int64_t group) const {
    const std::int64_t at = index * member.groups + group;
    return {member.scales[at], member.offsets[at]};
  }
  BITWRIGHT_HOST_DEVICE void set_grid(std::int64_t group, Grid value) const {
    member.scales[index * member.groups + group] = value.scale;
    member.offsets[index * member.groups + group] = value.offset;
  }
  [[nodiscard]] BITWRIGHT_HOST_DEVICE std::int64_t block_of(std::int64_t group) const {
    return (index * member.groups + group) / member.groups_in_block;
  }
  [[nodiscard]] BITWRIGHT_HOST_DEVICE Grid units(std::int64_t group) const {
    if (member.groups_in_block == 0) return {};
    return {member.block_scales[block_of(group)], member.block_offsets[block_of(group)]};
  }
  [[nodiscard]] BITWRIGHT_HOST_DEVICE float value(std::int64_t col) const {
    const Grid own = grid(col / member.group);
    return std::fma(levels[col], own.scale, own.offset);
  }

  /// A group, with its `values` in place of its weights.
  [[nodiscard]] BITWRIGHT_HOST_DEVICE lane::Group members(std::int64_t group,
                                                          const float* values) const {
    const std::int64_t first = group * member.group;
    lane::Group found{.weights = values,
                      .stride = 1,
                      .importance = member.importance + first,
                      .size = std::min(member.group, cols - first),
                      .total_importance = 0,
                      .at = group};
    for (std::int64_t i = 0; i < found.size; ++i) found.total_importance += found.importance[i];
    return found;
  }
  [[nodiscard]] BITWRIGHT_HOST_DEVICE lane::Group members(std::int64_t group) const {
    return members(group, target + group * member.group);
  }

  BITWRIGHT_HOST_DEVICE void require_storable(float value) const {
    if (!member.storage.holds(value)) *member.overflow = 1;
  }
};

struct Rows {
  const Member* members;
  const Place* places;  ///< [tiles][count]
  std::int64_t tile;    ///< the one that is being rounded
  std::int64_t count;
  std::int64_t cols;
  std::int64_t most_groups;  ///< in a row of any member

  float* target;  ///< [count][cols], as are the rest: the weights, with the earlier tiles' feedback
  float* levels;
  float* errors;  ///< by step during a sweep, and then by column
  float* pull;    ///< what reaches a panel of columns from outside it; null where nothing does
  float* h_q;     ///< for a refit: H q and H 1, where H is the diagonal block of a group
  float* h_1;

  /// Calls `body` with row `i`, unless that is padding.
  template <class Body>
  BITWRIGHT_HOST_DEVICE void with_row(std::int64_t i, const Body& body) const {
    const Place place = places[tile * count + i];
    if (place.member < 0) return;
    const auto own = [&](float* all) { return all == nullptr ? nullptr : all + i * cols; };
    body(Row{members[place.member], place.row, cols, own(target), own(levels), own(errors),
             own(pull), own(h_q), own(h_1)});
  }
};

}  // namespace bitwright::gpu
