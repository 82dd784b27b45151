#include "codec/tile_grid.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"

namespace bitwright {
namespace {

using kernels::kTileRows;

// Places to try around the nearest storable value, that value first.
constexpr std::array kNeighbours{0, -1, 1, 2, 3};

// Without a library call, which the baseline x86-64 target would make.
float nearest_integer(float value, float low, float high) {
  constexpr float kShifter = 0x1.8p23F;
  return (std::clamp(value, low, high) + kShifter) - kShifter;
}

float stored_multiple(float value, float unit, int away, int low, int high) {
  if (unit == 0) return 0;
  return unit * nearest_integer(value / unit + static_cast<float>(away), low, high);
}

// Moves a sign-and-magnitude code `away` places, without crossing zero or passing `largest`.
template <class Code>
Code step_code(Code code, int away, Code largest) {
  constexpr Code kSign = Code{1} << (8 * sizeof(Code) - 1);
  const std::int64_t magnitude = code & (kSign - 1);
  return (code & kSign) | static_cast<Code>(std::clamp<std::int64_t>(magnitude + away, 0, largest));
}

float stored_float(FloatType type, float value, int away) {
  if (type == FloatType::F32) return value;
  if (type == FloatType::BF16)
    return from_bf16(step_code<std::uint16_t>(to_bf16(value), away, 0x7F7F));
  return from_f16(step_code<std::uint16_t>(to_f16(value), away, 0x7BFF));
}

void require_storable(const Codec& codec, std::span<const float> values) {
  const float limit = codec.scale_type == FloatType::F16 ? kF16Max : 3e38F;
  if (!std::ranges::all_of(values, [&](float value) { return std::abs(value) <= limit; })) {
    refuse("its weights are too large for the scales of {}", codec.name);
  }
}

// MLX's own rule: start from the end that is farther from zero, and stretch to put zero on a level.
void anchor_like_mlx(const Levels& levels, float& scale, float& offset) {
  if (const float top = offset + scale * levels.high; std::abs(top) >= std::abs(offset)) {
    offset = top;
    scale = -scale;
  }
  const float steps = scale == 0 ? 0 : nearest_integer(offset / scale, -1e6F, 1e6F);
  if (steps != 0) scale = offset / steps;
}

kernels::GridFreedom freedom_of(const Codec& codec) {
  const bool zero_point = codec.offset == OffsetKind::ZeroPoint;
  return {.offset = codec.offset != OffsetKind::None,
          .negative_scale = codec.negative_scales,
          .reach_zero_from_above = zero_point || codec.offset == OffsetKind::Nested,
          .reach_zero_from_below = zero_point};
}

}  // namespace

TileGrid::TileGrid(const Codec& codec, std::int64_t cols, float global_scale)
    : scales(codec.groups_in_row(cols) * kTileRows),
      offsets(scales.size()),
      codec_(codec),
      group_(codec.group_width(cols)),
      global_scale_(global_scale),
      errors_(scales.size()) {
  if (codec.scale == ScaleKind::Nested) {
    block_shift_ = std::countr_zero(static_cast<unsigned>(codec.block / codec.group));
    block_scales.resize(scales.size() >> block_shift_);
    block_offsets.resize(block_scales.size());
  }
}

kernels::TileGrids TileGrid::view() const {
  return {.levels = codec_.levels, .group = group_, .scales = scales, .offsets = offsets};
}

std::int64_t TileGrid::block_of(std::int64_t at) const {
  return ((at / kTileRows) >> block_shift_) * kTileRows + at % kTileRows;
}

float TileGrid::stored_scale(std::int64_t at, float value, int away) const {
  if (!codec_.negative_scales) value = std::abs(value);
  switch (codec_.scale) {
    case ScaleKind::Nested:
      return stored_multiple(value, block_scales[block_of(at)], away, codec_.step_low,
                             codec_.step_high);
    case ScaleKind::E4m3:
      return from_e4m3(step_code<std::uint8_t>(to_e4m3(value * global_scale_), away, 0x7E)) /
             global_scale_;
    case ScaleKind::Float: break;
  }
  return stored_float(codec_.scale_type, value, away);
}

float TileGrid::zero_point(float scale, float offset, int away) const {
  if (scale == 0) return 0;
  return nearest_integer(-offset / scale + static_cast<float>(away), codec_.levels.low,
                         codec_.levels.high);
}

float TileGrid::stored_offset(std::int64_t at, float scale, float value, int away) const {
  switch (codec_.offset) {
    case OffsetKind::Float: return stored_float(codec_.scale_type, value, away);
    case OffsetKind::Nested:
      return -stored_multiple(-value, block_offsets[block_of(at)], away, 0, codec_.step_high);
    case OffsetKind::ZeroPoint: return -scale * zero_point(scale, value, away);
    case OffsetKind::None: break;
  }
  return 0;
}

// A block's largest scale takes the integer of largest magnitude, and so does its lowest offset.
void TileGrid::fit_blocks() {
  std::ranges::fill(block_scales, 0);
  std::ranges::fill(block_offsets, 0);
  const auto per_scale = 1.0F / (codec_.step_low < 0 ? codec_.step_low : codec_.step_high);
  const auto per_offset = -1.0F / codec_.step_high;
  for (std::int64_t at = 0; at < std::ssize(scales); ++at) {
    const std::int64_t block = block_of(at);
    const float unit = scales[at] * per_scale;
    block_scales[block] =
        std::abs(unit) > std::abs(block_scales[block]) ? unit : block_scales[block];
    block_offsets[block] = std::max(block_offsets[block], offsets[at] * per_offset);
  }
  for (TileVector* units : {&block_scales, &block_offsets}) {
    require_storable(codec_, *units);
    for (float& unit : *units) unit = stored_float(codec_.scale_type, unit, 0);
  }
}

void TileGrid::choose_stored(const kernels::GridProblem& problem) {
  const std::int64_t size = std::ssize(scales);
  const bool has_offset = codec_.offset != OffsetKind::None;
  const bool integer_offset = codec_.offset == OffsetKind::ZeroPoint;
  // With many levels, each stored neighbour is a fresh draw of the errors, so more are worth
  // trying.
  const bool fine = codec_.bits >= 6 && codec_.offset == OffsetKind::Float;
  const std::int64_t scale_tries = has_offset && !fine ? 3 : std::ssize(kNeighbours);
  const std::int64_t offset_tries = has_offset ? scale_tries : 1;
  scale_candidates_.resize(scale_tries * size);
  offset_candidates_.resize(offset_tries * size);
  for (std::int64_t k = 0; k < scale_tries; ++k) {
    for (std::int64_t at = 0; at < size; ++at) {
      scale_candidates_[k * size + at] = stored_scale(at, scales[at], kNeighbours[k]);
    }
  }
  for (std::int64_t k = 0; has_offset && k < offset_tries; ++k) {
    for (std::int64_t at = 0; at < size; ++at) {
      offset_candidates_[k * size + at] =
          integer_offset ? -zero_point(scales[at], offsets[at], kNeighbours[k])
                         : stored_offset(at, scales[at], offsets[at], kNeighbours[k]);
    }
  }
  kernels::choose_grids(problem,
                        {.scales = scale_candidates_,
                         .offsets = offset_candidates_,
                         .offsets_in_scales = integer_offset},
                        scales, offsets, errors_);
}

void TileGrid::fit(const kernels::GridProblem& problem, bool search) {
  (search ? kernels::search_grids : kernels::span_grids)(problem, freedom_of(codec_), scales,
                                                         offsets);
  if (codec_.scale == ScaleKind::Nested) fit_blocks();
  if (codec_.scale == ScaleKind::Float) require_storable(codec_, scales);
  if (codec_.offset == OffsetKind::Float) require_storable(codec_, offsets);
  if (search) return choose_stored(problem);
  const bool like_mlx = codec_.offset == OffsetKind::Float && codec_.negative_scales;
  for (std::int64_t at = 0; at < std::ssize(scales); ++at) {
    if (like_mlx) anchor_like_mlx(codec_.levels, scales[at], offsets[at]);
    scales[at] = stored_scale(at, scales[at], 0);
    offsets[at] = stored_offset(at, scales[at], offsets[at], 0);
  }
}

namespace {

// A band's 2-D group is one long group of a tile in which all 16 lanes share the scale.
float fit_shared_scale(const Codec& codec, const TileVector& weights, const TileVector& importance,
                       bool search) {
  float largest = 0;
  for (const float weight : weights) largest = std::max(largest, std::abs(weight));
  const float spanning = largest / codec.levels.high;
  require_storable(codec, {&spanning, 1});
  const kernels::GridProblem problem{.levels = codec.levels,
                                     .weights = weights,
                                     .importance = importance,
                                     .group = std::ssize(importance)};
  const auto error_at = [&](float scale) {
    std::array<float, kTileRows> tried{};
    tried.fill(scale);
    const std::array<float, kTileRows> zeros{};
    std::array<float, 3 * kTileRows> out{};
    const std::span view(out);
    kernels::choose_grids(problem, {.scales = tried, .offsets = zeros}, view.first(kTileRows),
                          view.subspan(kTileRows, kTileRows), view.last(kTileRows));
    return std::reduce(out.end() - kTileRows, out.end());
  };
  float best = stored_float(codec.scale_type, spanning, 0);
  if (!search) return best;
  float least = error_at(best);
  for (const float stretch : {0.97F, 1.04F, 1.1F, 1.2F, 1.35F, 1.5F, 1.75F}) {
    const float scale = stored_float(codec.scale_type, spanning * stretch, 0);
    if (const float error = error_at(scale); error < least) {
      least = error;
      best = scale;
    }
  }
  return best;
}

}  // namespace

std::vector<float> fit_shared_scales(const Codec& codec, std::span<const float> weights,
                                     std::span<const float> importance, bool search) {
  const std::int64_t cols = std::ssize(importance);
  const std::int64_t rows = std::ssize(weights) / cols;
  const std::int64_t groups = codec.groups_in_row(cols);
  const std::int64_t bands = (rows + codec.group_rows - 1) / codec.group_rows;
  std::vector<float> scales(rows * groups);
  parallel_for(bands * groups, [&](std::int64_t index) {
    const std::int64_t top = index / groups * codec.group_rows;
    const std::int64_t height = std::min<std::int64_t>(codec.group_rows, rows - top);
    const std::int64_t left = index % groups * codec.group_width(cols);
    const std::int64_t width = std::min(codec.group_width(cols), cols - left);
    const std::int64_t depth = codec.group_rows / kTileRows;
    TileVector tile(width * codec.group_rows);
    TileVector repeated(width * depth);
    for (std::int64_t c = 0; c < width; ++c) {
      std::fill_n(&repeated[c * depth], depth, importance[left + c]);
      for (std::int64_t r = 0; r < height; ++r) {
        tile[c * codec.group_rows + r] = weights[(top + r) * cols + left + c];
      }
    }
    const float scale = fit_shared_scale(codec, tile, repeated, search);
    for (std::int64_t r = top; r < top + height; ++r) scales[r * groups + index % groups] = scale;
  });
  return scales;
}

}  // namespace bitwright
