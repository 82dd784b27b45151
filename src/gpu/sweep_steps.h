#pragma once

#include "gpu/grid_steps.h"
#include "gpu/warp.h"

// Steps [first, end) of the feedback sweep, with a warp for each row.
namespace bitwright::gpu {

/// The feedback for step `j` from all steps before `known`, of a panel that starts at `first`.
BITWRIGHT_HOST_DEVICE float feedback_for(const Row& row, std::int64_t j, std::int64_t first,
                                         std::int64_t known) {
  if (row.member.feedback == nullptr) return 0;
  const float* shares = row.member.feedback + j * row.cols;
  float sum = first == 0 ? 0 : row.pull[j];
  for (std::int64_t l = first; l < known; ++l) sum = std::fma(shares[l], row.errors[l], sum);
  return sum;
}

/// Each lane holds one of 32 steps. In turn, one passes its error to those after it.
struct Sweep : ByWarps {
  Rows rows;
  std::int64_t first;
  std::int64_t end;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t i) const {
    rows.with_row(i, [&](const Row& row) {
      for (std::int64_t start = first; start < end; start += kWarp) take_steps(row, start);
    });
  }

  BITWRIGHT_HOST_DEVICE void take_steps(const Row& row, std::int64_t start) const {
    const Member& member = row.member;
    const int count = end - start < kWarp ? static_cast<int>(end - start) : kWarp;
    PerLane<float> sum;
    PerLane<float> shifted;
    PerLane<float> scale;
    PerLane<float> error;
    each_lane([&](int own) {
      if (own >= count) return;
      const std::int64_t col = member.order[start + own];
      const Grid grid = row.grid(col / member.group);
      sum[own] = feedback_for(row, start + own, first, start);
      shifted[own] = row.target[col] - grid.offset;
      scale[own] = grid.scale;
    });
    for (int turn = 0; turn < count; ++turn) {
      const float passed = turn == 0 ? 0 : error.of(turn - 1);
      each_lane([&](int own) {
        if (own < turn || own >= count) return;
        const std::int64_t j = start + own;
        if (turn > 0)
          sum[own] = std::fma(member.feedback[j * row.cols + start + turn - 1], passed, sum[own]);
        if (own != turn) return;
        const float level = member.nearest((shifted[own] + sum[own]) * lane::inverse(scale[own]));
        row.levels[member.order[j]] = level;
        row.errors[j] = error[own] = std::fma(-level, scale[own], shifted[own]);
      });
    }
  }
};

/// Replaces x with the nearest word, for which each lane looks among its share of them.
BITWRIGHT_HOST_DEVICE void find_nearest_word(const Words& words, const float* metric, float* x) {
  constexpr std::uint32_t kIndexBits = kernels::kWordIndexBits;
  PerLane<std::uint32_t> best;
  each_lane([&](int own) {
    best[own] = ~0U;
    for (std::int64_t word = own; word < words.count; word += kWarp) {
      const auto cost_of = [&](int from, int to) {
        float cost = 0;
        for (int j = from; j < to; ++j) {
          const float gap = x[j] - words.values[word * words.width + j];
          cost += gap * gap * metric[j];
        }
        return cost;
      };
      const float cost = cost_of(0, words.width / 2) + cost_of(words.width / 2, words.width);
      best[own] = std::min(best[own], (std::bit_cast<std::uint32_t>(cost) & ~kIndexBits) |
                                          static_cast<std::uint32_t>(word));
    }
  });
  const std::int64_t found = best.least() & kIndexBits;
  for (int j = 0; j < words.width; ++j) x[j] = words.values[found * words.width + j];
}

/// The same for codebooks, a group at a time. It also serves where there is no feedback.
struct SweepWords : ByWarps {
  Rows rows;
  std::int64_t first;
  std::int64_t end;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t i) const {
    rows.with_row(i, [&](const Row& row) {
      for (std::int64_t step = first; step < end; step += row.member.group) round_group(row, step);
    });
  }

  BITWRIGHT_HOST_DEVICE void round_group(const Row& row, std::int64_t step) const {
    using Values = std::array<float, kernels::kWordGroup>;
    const Member& member = row.member;
    const std::int64_t width = member.group;
    const std::int64_t col = member.order == nullptr ? step : member.order[step];
    each_index(step, step + width,
               [&](std::int64_t j) { row.errors[j] = feedback_for(row, j, first, step); });
    const Values none{};
    const kernels::MatrixView within =
        member.feedback == nullptr
            ? kernels::MatrixView{none.data(), width, width, 0}
            : kernels::MatrixView{member.feedback + step * row.cols + step, width, width, row.cols};
    const lane::WordGroup group{
        row.target + col,      row.errors + step, 1, within, member.importance + col,
        member.words.spelling, member.words.width};
    const Values metric = lane::metric_of(within, group.pivots);
    const auto search = [&](const float* weights, float* x) {
      find_nearest_word(member.words, weights, x);
    };

    Values aim{};
    for (std::int64_t j = 0; j < width; ++j) aim[j] = group.weights[j] + group.pull[j];
    const float guess = guess_scale(member, row.members(col / width, aim.data()));
    Values best{};
    float best_scale = 0;
    float least = 0;
    for (int k = 0; k < (member.search ? kWordScaleTries : 1); ++k) {
      const float scale =
          word_scale_to_try(row.units(col / width).scale, member.storage.step_high, guess, k);
      Values levels{};
      const float cost = lane::try_scale(group, search, metric.data(), scale, levels.data());
      if (k > 0 && !(cost < least)) continue;
      least = cost;
      best_scale = scale;
      best = levels;
    }
    once([&] { row.set_grid(col / width, {best_scale, 0}); });
    each_index(0, width, [&](std::int64_t j) {
      row.levels[col + j] = best[j];
      row.errors[step + j] = row.target[col + j] - best[j] * best_scale;
    });
  }
};

}  // namespace bitwright::gpu
