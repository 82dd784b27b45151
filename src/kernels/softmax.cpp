#include "kernels/softmax.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/exp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

// Stands in for the lanes past a row's end.
constexpr float kAbsent = -1e30F;

HWY_INLINE Vec load_at(std::span<const float> x, std::size_t i) {
  const std::size_t left = x.size() - i;
  return left >= hn::Lanes(Tag()) ? load(&x[i]) : hn::LoadNOr(splat(kAbsent), Tag(), &x[i], left);
}

HWY_INLINE void store_at(Vec values, std::span<float> x, std::size_t i) {
  const std::size_t left = x.size() - i;
  left >= hn::Lanes(Tag()) ? store(values, &x[i]) : hn::StoreN(values, Tag(), &x[i], left);
}

HWY_INLINE float largest(std::span<const float> x) {
  Vec top = splat(kAbsent);
  for (std::size_t i = 0; i < x.size(); i += lane_count()) top = hn::Max(top, load_at(x, i));
  return hn::ReduceMax(Tag(), top);
}

// Sums `term(i)` over a row, in double precision between stretches.
template <class Term>
HWY_INLINE double sum_over(std::size_t size, Term term) {
  constexpr std::size_t kStretch = 1024;
  double total = 0;
  for (std::size_t first = 0; first < size; first += kStretch) {
    Vec sum = splat(0);
    const std::size_t end = std::min(size, first + kStretch);
    for (std::size_t i = first; i < end; i += lane_count()) sum = hn::Add(sum, term(i));
    total += hn::ReduceSum(Tag(), sum);
  }
  return total;
}

double normalize(std::span<float> x, float scale) {
  const float top = largest(x);
  const double total = sum_over(x.size(), [&](std::size_t i) HWY_ATTR {
    const Vec power = exp_of(hn::Mul(hn::Sub(load_at(x, i), splat(top)), splat(scale)));
    store_at(power, x, i);
    return power;
  });
  const Vec share = splat(static_cast<float>(1 / total));
  for (std::size_t i = 0; i < x.size(); i += lane_count()) {
    store_at(hn::Mul(load_at(x, i), share), x, i);
  }
  return static_cast<double>(top) * scale + std::log(total);
}

Comparison compare(std::span<const float> p, std::span<const float> q) {
  const float top_p = largest(p);
  const float top_q = largest(q);
  const auto below = [](std::span<const float> x, float top, std::size_t i)
                         HWY_ATTR { return hn::Sub(load_at(x, i), splat(top)); };
  const auto total = [&](std::span<const float> x, float top) HWY_ATTR {
    return sum_over(x.size(), [&](std::size_t i) HWY_ATTR { return exp_of(below(x, top, i)); });
  };
  const double total_p = total(p, top_p);
  const double total_q = total(q, top_q);
  const Vec ratio = splat(static_cast<float>(total_p / total_q));
  const double gap = sum_over(p.size(), [&](std::size_t i) HWY_ATTR {
    return hn::Mul(exp_of(below(p, top_p, i)), hn::Sub(below(p, top_p, i), below(q, top_q, i)));
  });
  const double overlap = sum_over(p.size(), [&](std::size_t i) HWY_ATTR {
    return hn::Min(exp_of(below(p, top_p, i)), hn::Mul(exp_of(below(q, top_q, i)), ratio));
  });
  return {.kl = gap / total_p + std::log(total_q / total_p),
          .overlap = overlap / total_p,
          .log_sum_p = top_p + std::log(total_p),
          .log_sum_q = top_q + std::log(total_q),
          .same_top =
              std::ranges::find(p, top_p) - p.begin() == std::ranges::find(q, top_q) - q.begin()};
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright::kernels {

HWY_EXPORT(normalize);
HWY_EXPORT(compare);

double softmax(std::span<float> x, float scale) {
  return HWY_DYNAMIC_DISPATCH(normalize)(x, scale);
}

Comparison compare_logits(std::span<const float> p, std::span<const float> q) {
  return HWY_DYNAMIC_DISPATCH(compare)(p, q);
}

}  // namespace bitwright::kernels
#endif
