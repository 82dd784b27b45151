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
  thread_local TileVector h_q;  // while this thread waits, it runs only parts of that product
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
  TileVector pulls(weights.size());  // H e, where each group's is as of its own turn
  kernels::rounding_errors(grid.view(), weights, levels, errors);
  const auto add_pull = [&](std::int64_t first, std::int64_t end, std::int64_t from,
                            std::int64_t to) {
    kernels::multiply_add({hessian + first * cols + from, end - first, to - from, cols},
                          errors.data() + from * kTileRows, &pulls[first * kTileRows]);
  };
  const std::int64_t stretch = group * std::max<std::int64_t>(1, kernels::kStretchColumns / group);
  for (std::int64_t first = 0, at = 0; first < cols; first += group, at += kTileRows) {
    const std::int64_t width = std::min(group, cols - first);
    const auto part = [&](auto tile) { return tile.subspan(first * kTileRows, width * kTileRows); };
    const std::int64_t start = first / stretch * stretch;
    const std::int64_t end = std::min(cols, start + stretch);
    if (first == start) {
      add_pull(start, end, 0, start);
      add_pull(start, end, end, cols);
    }
    add_pull(first, first + width, start, end);
    const kernels::MatrixView block{hessian + first * cols + first, width, width, cols};
    const std::span pull = part(std::span(pulls));
    if (codec.group_rows == 1) refit_group(block, part(levels), at, grid, pull);

    kernels::TileGrids own = grid.view();
    own.scales = own.scales.subspan(at, kTileRows);
    own.offsets = own.offsets.subspan(at, kTileRows);
    kernels::descend_levels(own, block, pull, part(levels));
    kernels::rounding_errors(own, part(weights), part(levels), part(std::span(errors)));
  }
}

}  // namespace bitwright
