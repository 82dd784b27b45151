#pragma once

#include "codec/best_grid.h"
#include "gpu/rows.h"
#include "gpu/warp.h"

// The refit, with a warp for each row. Here `pull` is H e.
namespace bitwright::gpu {

/// Moves the grid of columns [first, end) to its best, given their h_q, h_1 and pull.
BITWRIGHT_HOST_DEVICE void refit_grid(const Row& row, std::int64_t first, std::int64_t end) {
  Quadratic error{};
  for (std::int64_t col = first; col < end; ++col) {
    error.qq += row.h_q[col] * row.levels[col];
    error.q1 += row.h_1[col] * row.levels[col];
    error.ones += row.h_1[col];
    error.pull_q += row.pull[col] * row.levels[col];
    error.pull_1 += row.pull[col];
  }
  const std::int64_t group = first / row.member.group;
  const Grid before = row.grid(group);
  const Grid after = best_grid(row.member.storage, row.units(group), before, error);
  once([&] { row.set_grid(group, after); });
  each_index(first, end, [&](std::int64_t col) {
    row.pull[col] -=
        (after.scale - before.scale) * row.h_q[col] + (after.offset - before.offset) * row.h_1[col];
  });
}

/// For rows that are one group, whose h_q, h_1 and pull come from matrix products.
struct RefitRows : ByWarps {
  Rows rows;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t i) const {
    rows.with_row(i, [&](const Row& row) {
      if (!row.member.own_grids || row.member.groups > 1) return;
      refit_grid(row, 0, row.cols);
      each_index(0, row.cols,
                 [&](std::int64_t col) { row.errors[col] = row.target[col] - row.value(col); });
    });
  }
};

/// For each group in columns [first, end): refits its grid, and then descends on its levels.
struct Refit : ByWarps {
  Rows rows;
  std::int64_t first;
  std::int64_t end;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t i) const {
    rows.with_row(i, [&](const Row& row) {
      const Member& member = row.member;
      for (std::int64_t from = first; from < end; from += member.group) {
        const std::int64_t to = std::min(end, from + member.group);
        if (member.own_grids && member.groups > 1) {
          multiply_block(row, from, to);
          refit_grid(row, from, to);
        }
        descend(row, from, to);
        pass_on(row, from, to);
      }
    });
  }

  BITWRIGHT_HOST_DEVICE static void multiply_block(const Row& row, std::int64_t from,
                                                   std::int64_t to) {
    each_index(from, to, [&](std::int64_t col) {
      float with_levels = 0;
      float with_ones = 0;
      for (std::int64_t k = from; k < to; ++k) {
        with_levels += row.member.hessian[k * row.cols + col] * row.levels[k];
        with_ones += row.member.hessian[k * row.cols + col];
      }
      row.h_q[col] = with_levels;
      row.h_1[col] = with_ones;
    });
  }

  BITWRIGHT_HOST_DEVICE static void descend(const Row& row, std::int64_t from, std::int64_t to) {
    const Grid grid = row.grid(from / row.member.group);
    for (std::int64_t col = from; col < to; ++col) {
      const float* h = row.member.hessian + col * row.cols;
      const float before = row.levels[col];
      const float reach = lane::inverse(grid.scale) * (1 / h[col]);
      const float level = row.member.nearest(std::fma(row.pull[col], reach, before));
      if (level == before) continue;
      once([&] { row.levels[col] = level; });
      const float fall = (before - level) * grid.scale;
      each_index(col + 1, to, [&](std::int64_t k) { row.pull[k] += h[k] * fall; });
    }
  }

  // Takes the group's new errors, and their change to the pull of the panel's later columns.
  BITWRIGHT_HOST_DEVICE void pass_on(const Row& row, std::int64_t from, std::int64_t to) const {
    float* changes = row.h_q;
    each_index(from, to, [&](std::int64_t col) {
      const float error = row.target[col] - row.value(col);
      changes[col] = error - row.errors[col];
      row.errors[col] = error;
    });
    each_index(to, end, [&](std::int64_t k) {
      float sum = row.pull[k];
      for (std::int64_t col = from; col < to; ++col)
        sum = std::fma(row.member.hessian[col * row.cols + k], changes[col], sum);
      row.pull[k] = sum;
    });
  }
};

}  // namespace bitwright::gpu
