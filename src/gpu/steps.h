#pragma once

#include <variant>

#include "codec/best_grid.h"
#include "kernels/one_lane.h"

// The GPU's kernels. Each is a value whose call does the work of one thread, and threads neither
// share memory nor wait for each other, so a loop on a CPU runs the very same code.

namespace bitwright::gpu {

namespace lane = kernels::one_lane;

/// Rows that are being rounded. Every array has the row as its last axis, so that neighbouring
/// threads touch neighbouring memory.
struct Rows {
  GridStorage storage;
  lane::Nearest nearest;
  std::int64_t count;
  std::int64_t cols;
  std::int64_t group;
  std::int64_t groups_in_block;  ///< 0 unless the format is nested
  const float* importance;       ///< [cols]
  const float* weights;          ///< [cols][count], as are the next two
  float* levels;
  float* errors;
  float* scales;  ///< [groups][count], as is the next
  float* offsets;
  float* block_scales;  ///< [blocks][count], as is the next
  float* block_offsets;
  int* overflow;  ///< set to 1 if a value cannot be stored

  [[nodiscard]] BITWRIGHT_HOST_DEVICE std::int64_t grid_of(std::int64_t col,
                                                           std::int64_t row) const {
    return col / group * count + row;
  }
  [[nodiscard]] BITWRIGHT_HOST_DEVICE Grid grid(std::int64_t at) const {
    return {scales[at], offsets[at]};
  }
  BITWRIGHT_HOST_DEVICE void set_grid(std::int64_t at, Grid value) const {
    scales[at] = value.scale;
    offsets[at] = value.offset;
  }
  [[nodiscard]] BITWRIGHT_HOST_DEVICE Grid units(std::int64_t at) const {
    if (groups_in_block == 0) return {};
    const std::int64_t block = at / count / groups_in_block * count + at % count;
    return {block_scales[block], block_offsets[block]};
  }
  [[nodiscard]] BITWRIGHT_HOST_DEVICE lane::Group members(std::int64_t at) const {
    const std::int64_t first = at / count * group;
    lane::Group found{.weights = weights + first * count + at % count,
                      .stride = count,
                      .importance = importance + first,
                      .size = std::min(group, cols - first),
                      .total_importance = 0,
                      .at = at};
    for (std::int64_t i = 0; i < found.size; ++i) found.total_importance += found.importance[i];
    return found;
  }
  BITWRIGHT_HOST_DEVICE void require_storable(float value) const {
    if (!storage.holds(value)) *overflow = 1;
  }

  /// Gives a weight the level nearest to itself plus `feedback`.
  BITWRIGHT_HOST_DEVICE void round(std::int64_t col, std::int64_t row, float feedback,
                                   float& error) const {
    const Grid own = grid(grid_of(col, row));
    const float shifted = weights[col * count + row] - own.offset;
    const float level = nearest((shifted + feedback) * lane::inverse(own.scale));
    levels[col * count + row] = level;
    error = std::fma(-level, own.scale, shifted);
  }
};

/// A thread for each grid: its best values as real numbers.
struct FitGrids {
  Rows rows;
  bool search;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t at) const {
    const GridStorage& storage = rows.storage;
    const lane::Group group = rows.members(at);
    const lane::Fit fit =
        search ? lane::searched(group, storage.levels, storage.freedom, rows.nearest)
               : lane::spanning(storage.levels, lane::range_of(group, storage.freedom),
                                storage.freedom);
    rows.set_grid(at, {fit.scale, fit.offset});
    if (storage.scale_kind == ScaleKind::Float) rows.require_storable(fit.scale);
    if (storage.offset_kind == OffsetKind::Float) rows.require_storable(fit.offset);
  }
};

/// A thread for each nested block.
struct FitBlocks {
  Rows rows;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t block) const {
    const std::int64_t first = block / rows.count * rows.groups_in_block;
    Grid units;
    for (std::int64_t group = first; group < first + rows.groups_in_block; ++group) {
      units =
          rows.storage.units_reaching(units, rows.grid(group * rows.count + block % rows.count));
    }
    rows.require_storable(units.scale);
    rows.require_storable(units.offset);
    rows.block_scales[block] = stored_float(rows.storage.type, units.scale, 0);
    rows.block_offsets[block] = stored_float(rows.storage.type, units.offset, 0);
  }
};

/// A thread for each grid: moves it to values that can be stored.
struct StoreGrids {
  Rows rows;
  bool search;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t at) const {
    const GridStorage& storage = rows.storage;
    const Grid ideal = rows.grid(at);
    const Grid units = rows.units(at);
    if (!search) return rows.set_grid(at, storage.nearest(units, ideal));
    const lane::Group group = rows.members(at);
    lane::Fit best{};
    for (int s = 0; s < storage.scale_tries; ++s) {
      const float scale = storage.scale(units, ideal.scale, GridStorage::neighbour(s));
      for (int o = 0; o < storage.offset_tries; ++o) {
        const float offset = storage.offset_to_try(units, ideal, o) *
                             (storage.offset_kind == OffsetKind::ZeroPoint ? scale : 1);
        if (s + o == 0) best = lane::untried(scale, offset);
        lane::keep_better(best, lane::tried(group, scale, offset, rows.nearest));
      }
    }
    rows.set_grid(at, {best.scale, best.offset});
  }
};

/// A thread for each weight.
struct RoundPlainly {
  Rows rows;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t i) const {
    rows.round(i / rows.count, i % rows.count, 0, rows.errors[i]);
  }
};

/// A thread for each row: steps [first, end) of the feedback sweep. Here `errors` is in the order
/// of steps. On entry these steps' entries hold the feedback from those before `first`.
struct Sweep {
  Rows rows;
  const std::int32_t* order;
  const float* feedback;  ///< see ColumnFeedback
  std::int64_t first;
  std::int64_t end;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t row) const {
    float* errors = rows.errors + row;
    for (std::int64_t j = first; j < end; ++j) {
      float sum = errors[j * rows.count];
      for (std::int64_t l = first; l < j; ++l)
        sum = std::fma(feedback[j * rows.cols + l], errors[l * rows.count], sum);
      rows.round(order[j], row, sum, errors[j * rows.count]);
    }
  }
};

/// A thread for each weight: its code, its decoded value and its error.
struct Decode {
  Rows rows;
  std::uint8_t* codes;
  float* decoded;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t i) const {
    const Grid grid = rows.grid(rows.grid_of(i / rows.count, i % rows.count));
    codes[i] = rows.nearest.code(rows.levels[i]);
    decoded[i] = std::fma(rows.levels[i], grid.scale, grid.offset);
    rows.errors[i] = rows.weights[i] - decoded[i];
  }
};

/// A thread for each weight: H q and H 1, where H is the diagonal block of the weight's group.
struct GroupProducts {
  Rows rows;
  const float* hessian;
  float* h_q;  ///< [cols][count]
  float* h_1;  ///< [cols]

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t col = i / rows.count;
    const std::int64_t first = col / rows.group * rows.group;
    float with_levels = 0;
    float with_ones = 0;
    for (std::int64_t k = first; k < std::min(rows.cols, first + rows.group); ++k) {
      with_levels += hessian[col * rows.cols + k] * rows.levels[k * rows.count + i % rows.count];
      with_ones += hessian[col * rows.cols + k];
    }
    h_q[i] = with_levels;
    if (i % rows.count == 0) h_1[col] = with_ones;
  }
};

/// A thread for each row: refits the grid of columns [first, end), and keeps `pull` equal to H e.
struct RefitGroup {
  Rows rows;
  const float* h_q;
  const float* h_1;
  float* pull;  ///< [cols][count]
  std::int64_t first;
  std::int64_t end;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t row) const {
    Quadratic error{};
    for (std::int64_t col = first; col < end; ++col) {
      const std::int64_t i = col * rows.count + row;
      error.qq += h_q[i] * rows.levels[i];
      error.q1 += h_1[col] * rows.levels[i];
      error.ones += h_1[col];
      error.pull_q += pull[i] * rows.levels[i];
      error.pull_1 += pull[i];
    }
    const std::int64_t at = rows.grid_of(first, row);
    const Grid before = rows.grid(at);
    const Grid after = best_grid(rows.storage, rows.units(at), before, error);
    rows.set_grid(at, after);
    for (std::int64_t col = first; col < end; ++col) {
      const std::int64_t i = col * rows.count + row;
      pull[i] -= (after.scale - before.scale) * h_q[i] + (after.offset - before.offset) * h_1[col];
    }
  }
};

/// A thread for each row: coordinate descent over columns [first, end) of one group. Their entries
/// of `pull` then say how far each weight fell, which is the change in its error.
struct Descend {
  Rows rows;
  const float* hessian;
  float* pull;
  std::int64_t first;
  std::int64_t end;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t row) const {
    const Grid grid = rows.grid(rows.grid_of(first, row));
    for (std::int64_t col = first; col < end; ++col) {
      const float* h = hessian + col * rows.cols;
      const std::int64_t i = col * rows.count + row;
      const float reach = lane::inverse(grid.scale) * (1 / h[col]);
      const float level = rows.nearest(std::fma(pull[i], reach, rows.levels[i]));
      const float fall = (rows.levels[i] - level) * grid.scale;
      rows.levels[i] = level;
      rows.errors[i] = rows.weights[i] - std::fma(level, grid.scale, grid.offset);
      pull[i] = fall;
      for (std::int64_t k = col + 1; fall != 0 && k < end; ++k)
        pull[k * rows.count + row] += h[k] * fall;
    }
  }
};

using Step = std::variant<FitGrids, FitBlocks, StoreGrids, RoundPlainly, Sweep, Decode,
                          GroupProducts, RefitGroup, Descend>;

/// Runs threads [0, `threads`) of a step, in turn with LibTorch's work on the same GPU.
void launch(int device, const Step& step, std::int64_t threads);

}  // namespace bitwright::gpu
