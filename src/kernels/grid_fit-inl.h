// Fitting one group's grid, with a row in each lane of a Vec. This is included in a namespace that
// defines Vec and its operations: once for each SIMD target, and once in one_lane.h for the GPU.

inline constexpr int kLloydSteps = 2;

// One group of as many rows as a vector has lanes.
struct Group {
  const float* weights;
  std::int64_t stride;  // from one column to the next
  const float* importance;
  std::int64_t size;
  float total_importance;
  std::int64_t at;  // where its scale and offset go

  [[nodiscard]] BITWRIGHT_LANES Vec weight(std::int64_t i) const {
    return load(weights + i * stride);
  }
};

struct Fit {
  Vec scale;
  Vec offset;
  Vec error;
};

BITWRIGHT_LANES void keep_better(Fit& best, const Fit& other) {
  const auto better = hn::Lt(other.error, best.error);
  best = {.scale = hn::IfThenElse(better, other.scale, best.scale),
          .offset = hn::IfThenElse(better, other.offset, best.offset),
          .error = hn::IfThenElse(better, other.error, best.error)};
}

BITWRIGHT_LANES Fit untried(Vec scale, Vec offset) {
  return {.scale = scale, .offset = offset, .error = hn::Inf(Tag())};
}

struct Range {
  Vec low;
  Vec high;
};

BITWRIGHT_LANES Range range_of(const Group& group, GridFreedom freedom) {
  Range range{.low = group.weight(0), .high = group.weight(0)};
  for (std::int64_t i = 1; i < group.size; ++i) {
    range.low = hn::Min(range.low, group.weight(i));
    range.high = hn::Max(range.high, group.weight(i));
  }
  if (freedom.reach_zero_from_above) range.low = hn::Min(range.low, splat(0));
  if (freedom.reach_zero_from_below) range.high = hn::Max(range.high, splat(0));
  return range;
}

// The grid whose end levels fall on the range's ends.
BITWRIGHT_LANES Fit between(const Levels& levels, Vec low, Vec high) {
  const Vec scale = hn::Div(hn::Sub(high, low), splat(levels.high - levels.low));
  return untried(scale, hn::NegMulAdd(scale, splat(levels.low), low));
}

// The smallest scale of this sign that covers the range with no offset.
BITWRIGHT_LANES Vec covering(const Levels& levels, const Range& range, bool negative) {
  const Vec up = hn::Div(range.high, splat(negative ? -levels.low : levels.high));
  const Vec down = hn::Div(range.low, splat(negative ? -levels.high : levels.low));
  return negative ? hn::Neg(hn::Max(up, down)) : hn::Max(up, down);
}

BITWRIGHT_LANES Fit spanning(const Levels& levels, const Range& range, GridFreedom freedom) {
  if (freedom.offset) return between(levels, range.low, range.high);
  const Vec scale = covering(levels, range, false);
  if (!freedom.negative_scale) return untried(scale, splat(0));
  const Vec negative = covering(levels, range, true);
  return untried(hn::IfThenElse(hn::Lt(hn::Neg(negative), scale), negative, scale), splat(0));
}

// Rounds to `grid`, then moves it to the least-squares fit of those levels q. The sums are over
// residuals r, in steps, so that nothing cancels at 8 bits.
template <bool kOffset, class Nearest>
BITWRIGHT_LANES Fit improve(const Group& group, const Fit& grid, const Nearest& nearest) {
  const Vec per_step = inverse(grid.scale);
  Vec q1 = splat(0);
  Vec qq = q1;
  Vec r1 = q1;
  Vec rq = q1;
  Vec rr = q1;
  for (std::int64_t i = 0; i < group.size; ++i) {
    const Vec x =
        hn::Mul(kOffset ? hn::Sub(group.weight(i), grid.offset) : group.weight(i), per_step);
    const Vec q = nearest(x);
    const Vec r = hn::Sub(x, q);
    const Vec hq = hn::Mul(splat(group.importance[i]), q);
    const Vec hr = hn::Mul(splat(group.importance[i]), r);
    qq = hn::MulAdd(hq, q, qq);
    rq = hn::MulAdd(hr, q, rq);
    rr = hn::MulAdd(hr, r, rr);
    if constexpr (kOffset) {
      q1 = hn::Add(q1, hq);
      r1 = hn::Add(r1, hr);
    }
  }
  const Vec per_importance = splat(1 / group.total_importance);
  const Vec mean_q = hn::Mul(q1, per_importance);
  const Vec mean_r = hn::Mul(r1, per_importance);
  const Vec variance = hn::NegMulAdd(mean_q, q1, qq);
  const Vec covariance = hn::NegMulAdd(mean_q, r1, rq);
  const Vec stretch = hn::IfThenElseZero(hn::Gt(variance, hn::Mul(qq, splat(1e-4F))),
                                         hn::Div(covariance, variance));
  const Vec left = hn::NegMulAdd(stretch, covariance, hn::NegMulAdd(mean_r, r1, rr));
  return {.scale = hn::MulAdd(stretch, grid.scale, grid.scale),
          .offset = hn::MulAdd(hn::NegMulAdd(stretch, mean_q, mean_r), grid.scale, grid.offset),
          .error = hn::Mul(left, hn::Mul(grid.scale, grid.scale))};
}

// Long groups have rarer extremes, which are worth clipping harder.
BITWRIGHT_LANES float clip_reach(const Group& group) { return group.size > 128 ? 3.0F : 1.0F; }

template <class Nearest>
BITWRIGHT_LANES Fit search_with_offset(const Group& group, const Levels& levels,
                                       GridFreedom freedom, const Nearest& nearest) {
  // How far each end of the range is pulled in, in steps of the grid that spans it.
  constexpr std::array kClips{0.0F, -0.2F, 0.2F, 0.4F, 0.65F, 1.0F};
  const Range range = range_of(group, freedom);
  Fit best = between(levels, range.low, range.high);
  const float reach = std::min(clip_reach(group), (levels.high - levels.low) / 4);
  const Vec step = hn::Mul(best.scale, splat(reach));
  const auto consider = [&](const Fit& grid) BITWRIGHT_LANES_LAMBDA {
    Fit fit = improve<true>(group, grid, nearest);
    const auto rule_out_if_positive = [&](Vec value) BITWRIGHT_LANES_LAMBDA {
      fit.error = hn::IfThenElse(hn::Gt(value, splat(0)), hn::Inf(Tag()), fit.error);
    };
    if (freedom.reach_zero_from_above)
      rule_out_if_positive(hn::MulAdd(fit.scale, splat(levels.low), fit.offset));
    if (freedom.reach_zero_from_below)
      rule_out_if_positive(hn::NegMulSub(fit.scale, splat(levels.high), fit.offset));
    keep_better(best, fit);
  };
  for (const float below : kClips) {
    for (const float above : kClips) {
      consider(between(levels, hn::MulAdd(splat(below), step, range.low),
                       hn::NegMulAdd(splat(above), step, range.high)));
    }
  }
  for (int i = 0; i < kLloydSteps; ++i) consider(best);
  return best;
}

template <class Nearest>
BITWRIGHT_LANES Fit search_without_offset(const Group& group, const Levels& levels,
                                          GridFreedom freedom, const Nearest& nearest) {
  constexpr std::array kClips{0.0F, -0.9F, -0.6F, -0.4F, -0.2F, 0.2F,
                              0.4F, 0.6F,  0.85F, 1.1F,  1.5F};
  const Range range = range_of(group, freedom);
  Fit best = spanning(levels, range, freedom);
  // The outermost step, as a share of the largest level.
  const float step = levels.kind == Levels::Kind::Integer ? -1 / levels.low : 0.16F;
  const float reach = std::min(step * clip_reach(group), 0.6F);
  const bool mirror_differs = freedom.negative_scale && levels.low != -levels.high;
  for (int sign = 0; sign < (mirror_differs ? 2 : 1); ++sign) {
    const Vec scale = covering(levels, range, sign == 1);
    for (const float clip : kClips) {
      const Fit grid = untried(hn::Mul(scale, splat(1 / (1 + clip * reach))), splat(0));
      keep_better(best, improve<false>(group, grid, nearest));
    }
  }
  for (int i = 0; i < kLloydSteps; ++i) keep_better(best, improve<false>(group, best, nearest));
  return best;
}

template <class Nearest>
BITWRIGHT_LANES Fit searched(const Group& group, const Levels& levels, GridFreedom freedom,
                             const Nearest& nearest) {
  return freedom.offset ? search_with_offset(group, levels, freedom, nearest)
                        : search_without_offset(group, levels, freedom, nearest);
}

template <class Nearest>
BITWRIGHT_LANES Fit tried(const Group& group, Vec scale, Vec offset, const Nearest& nearest) {
  const Vec per_step = inverse(scale);
  Vec error = splat(0);
  for (std::int64_t i = 0; i < group.size; ++i) {
    const Vec shifted = hn::Sub(group.weight(i), offset);
    const Vec miss = hn::NegMulAdd(nearest(hn::Mul(shifted, per_step)), scale, shifted);
    error = hn::MulAdd(hn::Mul(splat(group.importance[i]), miss), miss, error);
  }
  return {.scale = scale, .offset = offset, .error = error};
}

#undef BITWRIGHT_LANES
#undef BITWRIGHT_LANES_LAMBDA
