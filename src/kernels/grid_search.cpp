#include "kernels/grid_search.h"

#include <algorithm>
#include <array>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/grid_search.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

#define BITWRIGHT_LANES HWY_INLINE
#define BITWRIGHT_LANES_LAMBDA HWY_ATTR
#include "kernels/grid_fit-inl.h"

template <class Body>
HWY_INLINE void for_each_group(const GridProblem& problem, Body body) {
  const std::int64_t cols = std::ssize(problem.importance);
  for (std::int64_t first = 0, at = 0; first < cols; first += problem.group, at += kTileRows) {
    const std::int64_t size = std::min(problem.group, cols - first);
    const float* importance = &problem.importance[first];
    const float total = std::reduce(importance, importance + size);
    for (std::int64_t lane = 0; lane < kTileRows; lane += lane_count()) {
      body(Group{.weights = &problem.weights[first * kTileRows + lane],
                 .stride = kTileRows,
                 .importance = importance,
                 .size = size,
                 .total_importance = total,
                 .at = at + lane});
    }
  }
}

void span_all(const GridProblem& problem, GridFreedom freedom, float* scales, float* offsets) {
  for_each_group(problem, [&](const Group& group) HWY_ATTR {
    const Fit fit = spanning(problem.levels, range_of(group, freedom), freedom);
    store(fit.scale, scales + group.at);
    store(fit.offset, offsets + group.at);
  });
}

void search_all(const GridProblem& problem, GridFreedom freedom, float* scales, float* offsets) {
  const Levels& levels = problem.levels;
  with_nearest(levels, [&](const auto& nearest) HWY_ATTR {
    for_each_group(problem, [&](const Group& group) HWY_ATTR {
      const Fit fit = searched(group, levels, freedom, nearest);
      store(fit.scale, scales + group.at);
      store(fit.offset, offsets + group.at);
    });
  });
}

void choose_all(const GridProblem& problem, const GridCandidates& candidates,
                std::span<float> scales, float* offsets, float* errors) {
  const std::size_t stride = scales.size();
  with_nearest(problem.levels, [&](const auto& nearest) HWY_ATTR {
    for_each_group(problem, [&](const Group& group) HWY_ATTR {
      const auto offset_at = [&](std::size_t o, Vec scale) HWY_ATTR {
        const Vec offset = load(&candidates.offsets[o]);
        return candidates.offsets_in_scales ? hn::Mul(offset, scale) : offset;
      };
      const Vec first = load(&candidates.scales[group.at]);
      Fit best = untried(first, offset_at(group.at, first));
      for (std::size_t s = group.at; s < candidates.scales.size(); s += stride) {
        const Vec scale = load(&candidates.scales[s]);
        for (std::size_t o = group.at; o < candidates.offsets.size(); o += stride) {
          keep_better(best, tried(group, scale, offset_at(o, scale), nearest));
        }
      }
      store(best.scale, &scales[group.at]);
      store(best.offset, offsets + group.at);
      store(best.error, errors + group.at);
    });
  });
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright::kernels {

HWY_EXPORT(span_all);
HWY_EXPORT(search_all);
HWY_EXPORT(choose_all);

void span_grids(const GridProblem& problem, GridFreedom freedom, std::span<float> scales,
                std::span<float> offsets) {
  HWY_DYNAMIC_DISPATCH(span_all)(problem, freedom, scales.data(), offsets.data());
}

void search_grids(const GridProblem& problem, GridFreedom freedom, std::span<float> scales,
                  std::span<float> offsets) {
  HWY_DYNAMIC_DISPATCH(search_all)(problem, freedom, scales.data(), offsets.data());
}

void choose_grids(const GridProblem& problem, const GridCandidates& candidates,
                  std::span<float> scales, std::span<float> offsets, std::span<float> errors) {
  HWY_DYNAMIC_DISPATCH(choose_all)(problem, candidates, scales, offsets.data(), errors.data());
}

}  // namespace bitwright::kernels
#endif
