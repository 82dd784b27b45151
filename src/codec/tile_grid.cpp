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

void require_storable(const Codec& codec, std::span<const float> values) {
  const GridStorage storage(codec, 1);
  if (!std::ranges::all_of(values, [&](float value) { return storage.holds(value); }))
    throw scales_refusal(codec);
}

}  // namespace

InputError scales_refusal(const Codec& codec) {
  return InputError{fmt::format("its weights are too large for the scales of {}", codec.name)};
}

TileGrid::TileGrid(const Codec& codec, std::int64_t cols, float global_scale, int tries)
    : storage(codec, global_scale, tries),
      scales(codec.groups_in_row(cols) * kTileRows),
      offsets(scales.size()),
      codec_(codec),
      group_(codec.group_width(cols)),
      errors_(scales.size()) {
  if (codec.has_block_scales()) {
    block_shift_ = std::countr_zero(static_cast<unsigned>(codec.block / codec.group));
    block_scales.resize(scales.size() >> block_shift_);
    block_offsets.resize(block_scales.size());
  }
}

kernels::TileGrids TileGrid::view() const {
  return {.levels = codec_.levels, .group = group_, .scales = scales, .offsets = offsets};
}

void TileGrid::fit_blocks() {
  std::ranges::fill(block_scales, 0);
  std::ranges::fill(block_offsets, 0);
  for (std::int64_t at = 0; at < std::ssize(scales); ++at) {
    const Grid wider = storage.units_reaching(units(at), {scales[at], offsets[at]});
    block_scales[block_of(at)] = wider.scale;
    block_offsets[block_of(at)] = wider.offset;
  }
  for (TileVector* units : {&block_scales, &block_offsets}) {
    require_storable(codec_, *units);
    for (float& unit : *units) unit = stored_float(codec_.scale_type, unit, 0);
  }
}

void TileGrid::choose_stored(const kernels::GridProblem& problem) {
  const std::int64_t size = std::ssize(scales);
  const int scale_tries = storage.scale_tries;
  const int offset_tries = storage.offset_tries;
  scale_candidates_.resize(scale_tries * size);
  offset_candidates_.resize(offset_tries * size);
  for (int k = 0; k < scale_tries; ++k) {
    for (std::int64_t at = 0; at < size; ++at) {
      scale_candidates_[k * size + at] =
          storage.scale(units(at), scales[at], GridStorage::neighbour(k));
    }
  }
  for (int k = 0; storage.freedom.offset && k < offset_tries; ++k) {
    for (std::int64_t at = 0; at < size; ++at) {
      offset_candidates_[k * size + at] =
          storage.offset_to_try(units(at), {scales[at], offsets[at]}, k);
    }
  }
  kernels::choose_grids(problem,
                        {.scales = scale_candidates_,
                         .offsets = offset_candidates_,
                         .offsets_in_scales = codec_.offset == OffsetKind::ZeroPoint},
                        scales, offsets, errors_);
}

void TileGrid::fit(const kernels::GridProblem& problem, bool search) {
  (search ? kernels::search_grids : kernels::span_grids)(problem, storage.freedom, scales, offsets);
  if (codec_.has_block_scales()) fit_blocks();
  if (storage.bounds_scales()) require_storable(codec_, scales);
  if (codec_.offset == OffsetKind::Float) require_storable(codec_, offsets);
  if (search) return choose_stored(problem);
  for (std::int64_t at = 0; at < std::ssize(scales); ++at) {
    const Grid stored = storage.nearest(units(at), {scales[at], offsets[at]});
    scales[at] = stored.scale;
    offsets[at] = stored.offset;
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
