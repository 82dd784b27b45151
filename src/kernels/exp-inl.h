// The exponential of what is not positive, compiled once for each SIMD target.
#if defined(BITWRIGHT_KERNELS_EXP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BITWRIGHT_KERNELS_EXP_INL_H
#undef BITWRIGHT_KERNELS_EXP_INL_H
#else
#define BITWRIGHT_KERNELS_EXP_INL_H
#endif

#include <numbers>

#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

/// e^x = 2^n e^r, with |r| <= ln 2 / 2, where Taylor's series to r^6 is within 2e-7. A floor on x
/// keeps results and their products clear of slow subnormals. NaN stays.
HWY_INLINE Vec exp_of(Vec x) {
  const hn::RebindToSigned<Tag> ints;
  x = hn::IfThenElse(hn::Lt(x, splat(-50)), splat(-50), x);
  const auto n = hn::NearestInt(hn::Mul(x, splat(std::numbers::log2e_v<float>)));
  const Vec r = hn::NegMulAdd(hn::ConvertTo(Tag(), n), splat(std::numbers::ln2_v<float>), x);
  Vec series = splat(1.0F / 720);
  HWY_UNROLL(6)
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, r, splat(term));
  return hn::Mul(series, hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::Add(n, hn::Set(ints, 127)))));
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
