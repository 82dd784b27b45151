#include "codec/refit.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "codec/best_grid.h"

namespace bitwright {
namespace {

using kernels::kTileRows;
using Lanes = std::array<float, kTileRows>;

Lanes dot(std::span<const float> a, std::span<const float> b) {
  Lanes sums{};
  for (std::size_t i = 0; i < a.size(); i += kTileRows) {
    for (std::int64_t lane = 0; lane < kTileRows; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  return sums;
}

// Refits the group whose grid starts at `at`, and keeps `pull` equal to H e.
void refit_group(const kernels::MatrixView& block, std::span<const float> levels, std::int64_t at,
                 TileGrid& grid, std::span<float> pull) {
  thread_local TileVector h_q;
  thread_local TileVector h_1;
  thread_local TileVector ones;
  h_q.assign(levels.size(), 0);
  h_1.resize(levels.size());
  ones.assign(levels.size(), 1);
  kernels::multiply_add(block, levels.data(), h_q.data());
  for (std::int64_t j = 0; j < block.rows; ++j) {
    const float* row = block.data + j * block.stride;
    std::fill_n(&h_1[j * kTileRows], kTileRows, std::reduce(row, row + block.cols));
  }
  const Lanes qq = dot(h_q, levels);
  const Lanes q1 = dot(h_1, levels);
  const Lanes total = dot(h_1, ones);
  const Lanes pull_q = dot(pull, levels);
  const Lanes pull_1 = dot(pull, ones);

  Lanes s{};
  Lanes b{};
  for (std::int64_t lane = 0; lane < kTileRows; ++lane) {
    const Grid best = best_grid(grid.storage, grid.units(at + lane),
                                {grid.scales[at + lane], grid.offsets[at + lane]},
                                {.qq = qq[lane],
                                 .q1 = q1[lane],
                                 .ones = total[lane],
                                 .pull_q = pull_q[lane],
                                 .pull_1 = pull_1[lane]});
    s[lane] = best.scale - std::exchange(grid.scales[at + lane], best.scale);
    b[lane] = best.offset - std::exchange(grid.offsets[at + lane], best.offset);
  }
  for (std::size_t i = 0; i < pull.size(); i += kTileRows) {
    for (std::int64_t lane = 0; lane < kTileRows; ++lane) {
      pull[i + lane] -= s[lane] * h_q[i + lane] + b[lane] * h_1[i + lane];
    }
  }
}

}  // namespace

void refit_tile(const Codec& codec, const float* hessian, std::span<const float> weights,
                TileGrid& grid, std::span<float> levels) {
  const std::int64_t cols = std::ssize(weights) / kTileRows;
  const std::int64_t group = codec.group_width(cols);
  TileVector errors(weights.size());
  TileVector pull;
  kernels::rounding_errors(grid.view(), weights, levels, errors);
  for (std::int64_t first = 0, at = 0; first < cols; first += group, at += kTileRows) {
    const std::int64_t width = std::min(group, cols - first);
    const auto part = [&](auto tile) { return tile.subspan(first * kTileRows, width * kTileRows); };
    const float* rows = hessian + first * cols;
    const kernels::MatrixView block{
        .data = rows + first, .rows = width, .cols = width, .stride = cols};
    pull.assign(width * kTileRows, 0);
    kernels::multiply_add({.data = rows, .rows = width, .cols = cols, .stride = cols},
                          errors.data(), pull.data());
    if (codec.group_rows == 1) refit_group(block, part(levels), at, grid, pull);

    kernels::TileGrids own = grid.view();
    own.scales = own.scales.subspan(at, kTileRows);
    own.offsets = own.offsets.subspan(at, kTileRows);
    kernels::descend_levels(own, block, pull, part(levels));
    kernels::rounding_errors(own, part(weights), part(levels), part(std::span(errors)));
  }
}

}  // namespace bitwright
