#include "kernels/sweep.h"

#include <algorithm>

#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sweep.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

constexpr std::int64_t kPanel = 8;  // columns of a sweep that are rounded between two products

// Eight running totals keep two FMA units busy. Spread over two vectors of the tile, where it has
// so many, they take six loads for each step in place of nine.
constexpr int kLanes = static_cast<int>(hn::MaxLanes(Tag()));
constexpr int kVectors = kLanes < kTileRows ? 2 : 1;
constexpr int kRowsAtOnce = 8 / kVectors;

template <int kRows>
HWY_INLINE void multiply_panel(const float* matrix, std::int64_t stride, std::int64_t cols,
                               const float* tile, float* sums) {
  for (int lane = 0; lane < kTileRows; lane += kVectors * kLanes) {
    const auto place = [lane](std::int64_t row, int vector) {
      return row * kTileRows + (lane + vector * kLanes);
    };
    std::array<Vec, std::size_t{kRows} * kVectors> totals;
    HWY_UNROLL(8)
    for (int t = 0; t < kRows * kVectors; ++t)
      totals[t] = load(sums + place(t / kVectors, t % kVectors));
    HWY_UNROLL(4)
    for (std::int64_t l = 0; l < cols; ++l) {
      HWY_UNROLL(8)
      for (int t = 0; t < kRows * kVectors; ++t) {
        totals[t] = hn::MulAdd(splat(matrix[t / kVectors * stride + l]),
                               load(tile + place(l, t % kVectors)), totals[t]);
      }
    }
    HWY_UNROLL(8)
    for (int t = 0; t < kRows * kVectors; ++t)
      store(totals[t], sums + place(t / kVectors, t % kVectors));
  }
}

HWY_NOINLINE void multiply(const MatrixView& matrix, const float* tile, float* sums) {
  constexpr std::int64_t kDepth = 2048;  // columns of the tile that stay in the second cache
  const auto [data, rows, cols, stride] = matrix;
  for (std::int64_t first = 0; first < cols; first += kDepth) {
    const float* part = tile + first * kTileRows;
    const std::int64_t depth = std::min(kDepth, cols - first);
    std::int64_t r = 0;
    for (; r + kRowsAtOnce <= rows; r += kRowsAtOnce) {
      multiply_panel<kRowsAtOnce>(data + r * stride + first, stride, depth, part,
                                  sums + r * kTileRows);
    }
    for (; r < rows; ++r)
      multiply_panel<1>(data + r * stride + first, stride, depth, part, sums + r * kTileRows);
  }
}

void multiply_on_threads(const MatrixView& matrix, const float* tile, float* sums) {
  constexpr std::int64_t kElementsInTask = 1 << 17;
  if (matrix.cols == 0) return;
  const std::int64_t step = kPanel * (1 + kElementsInTask / kPanel / matrix.cols);
  parallel_for_runs(matrix.rows, step, [&](std::int64_t first, std::int64_t end) HWY_ATTR {
    multiply({matrix.data + first * matrix.stride, end - first, matrix.cols, matrix.stride}, tile,
             sums + first * kTileRows);
  });
}

// Calls body(index into the tile, scale, 1 / scale, offset) for each vector of a tile.
template <class Body>
HWY_INLINE void for_each_vector(const TileGrids& grids, std::int64_t size, Body body) {
  const std::int64_t group_size = grids.group * kTileRows;
  for (std::int64_t first = 0, at = 0; first < size; first += group_size, at += kTileRows) {
    const std::int64_t end = std::min(size, first + group_size);
    for (std::int64_t lane = 0; lane < kTileRows; lane += lane_count()) {
      const Vec scale = load(&grids.scales[at + lane]);
      const Vec per_step = inverse(scale);
      const Vec offset = load(&grids.offsets[at + lane]);
      for (std::int64_t i = first + lane; i < end; i += kTileRows) body(i, scale, per_step, offset);
    }
  }
}

void plain(const TileGrids& grids, std::span<const float> weights, float* levels) {
  with_nearest(grids.levels, [&](const auto& nearest) HWY_ATTR {
    for_each_vector(grids, std::ssize(weights),
                    [&](std::int64_t i, Vec /*scale*/, Vec per_step, Vec offset) HWY_ATTR {
                      store(nearest(hn::Mul(hn::Sub(load(&weights[i]), offset), per_step)),
                            levels + i);
                    });
  });
}

void subtract(const TileGrids& grids, std::span<const float> weights, const float* levels,
              float* errors) {
  for_each_vector(grids, std::ssize(weights),
                  [&](std::int64_t i, Vec scale, Vec /*per_step*/, Vec offset) HWY_ATTR {
                    const Vec rounded = hn::MulAdd(load(levels + i), scale, offset);
                    store(hn::Sub(load(&weights[i]), rounded), errors + i);
                  });
}

// errors[j] first gathers the feedback for step j, and then becomes that step's error.
void sweep(const TileGrids& grids, const float* weights, std::span<const std::int32_t> order,
           const float* feedback, float* levels, float* errors) {
  const std::int64_t cols = std::ssize(order);
  std::fill_n(errors, cols * kTileRows, 0.0F);
  with_nearest(grids.levels, [&](const auto& nearest) HWY_ATTR {
    for (std::int64_t first = 0; first < cols; first += kPanel) {
      const std::int64_t end = std::min(cols, first + kPanel);
      const std::int64_t start = first / kStretchColumns * kStretchColumns;
      const float* rows = feedback + first * cols;
      if (first == start) {
        multiply_on_threads({rows, std::min(kStretchColumns, cols - start), start, cols}, errors,
                            errors + start * kTileRows);
      }
      multiply({rows + start, end - first, first - start, cols}, errors + start * kTileRows,
               errors + first * kTileRows);
      for (std::int64_t j = first; j < end; ++j) {
        float* error = errors + j * kTileRows;
        multiply_panel<1>(feedback + j * cols + first, cols, j - first, errors + first * kTileRows,
                          error);
        const std::int64_t column = order[j] * kTileRows;
        const std::int64_t grid = order[j] / grids.group * kTileRows;
        for (std::int64_t lane = 0; lane < kTileRows; lane += lane_count()) {
          const Vec scale = load(&grids.scales[grid + lane]);
          const Vec shifted =
              hn::Sub(load(weights + column + lane), load(&grids.offsets[grid + lane]));
          const Vec level = nearest(hn::Mul(hn::Add(shifted, load(error + lane)), inverse(scale)));
          store(level, levels + column + lane);
          store(hn::NegMulAdd(level, scale, shifted), error + lane);
        }
      }
    }
  });
}

void descend(const TileGrids& grids, const MatrixView& hessian, float* pull, float* levels) {
  with_nearest(grids.levels, [&](const auto& nearest) HWY_ATTR {
    for (std::int64_t lane = 0; lane < kTileRows; lane += lane_count()) {
      const Vec scale = load(&grids.scales[lane]);
      const Vec per_step = inverse(scale);
      for (std::int64_t j = 0; j < hessian.rows; ++j) {
        const float* row = hessian.data + j * hessian.stride;
        const std::int64_t at = j * kTileRows + lane;
        const Vec before = load(levels + at);
        const Vec reach = hn::Mul(per_step, splat(1 / row[j]));
        const Vec after = nearest(hn::MulAdd(load(pull + at), reach, before));
        if (hn::AllTrue(Tag(), hn::Eq(before, after))) continue;
        store(after, levels + at);
        const Vec moved = hn::Mul(hn::Sub(after, before), scale);
        for (std::int64_t k = j + 1; k < hessian.rows; ++k) {
          float* later = pull + k * kTileRows + lane;
          store(hn::NegMulAdd(splat(row[k]), moved, load(later)), later);
        }
      }
    }
  });
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright::kernels {

HWY_EXPORT(multiply_on_threads);
HWY_EXPORT(plain);
HWY_EXPORT(subtract);
HWY_EXPORT(sweep);
HWY_EXPORT(descend);

void multiply_add(const MatrixView& matrix, const float* tile, float* sums) {
  HWY_DYNAMIC_DISPATCH(multiply_on_threads)(matrix, tile, sums);
}

void round_plainly(const TileGrids& grids, std::span<const float> weights,
                   std::span<float> levels) {
  HWY_DYNAMIC_DISPATCH(plain)(grids, weights, levels.data());
}

void rounding_errors(const TileGrids& grids, std::span<const float> weights,
                     std::span<const float> levels, std::span<float> errors) {
  HWY_DYNAMIC_DISPATCH(subtract)(grids, weights, levels.data(), errors.data());
}

void round_with_feedback(const TileGrids& grids, std::span<const float> weights,
                         std::span<const std::int32_t> order, const float* feedback,
                         std::span<float> levels, std::span<float> scratch) {
  HWY_DYNAMIC_DISPATCH(sweep)(grids, weights.data(), order, feedback, levels.data(),
                              scratch.data());
}

void descend_levels(const TileGrids& grids, const MatrixView& hessian, std::span<float> pull,
                    std::span<float> levels) {
  HWY_DYNAMIC_DISPATCH(descend)(grids, hessian, pull.data(), levels.data());
}

}  // namespace bitwright::kernels
#endif
