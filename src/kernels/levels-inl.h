// Rounding to the nearest level, compiled once for each SIMD target.
#if defined(BITWRIGHT_KERNELS_LEVELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BITWRIGHT_KERNELS_LEVELS_INL_H
#undef BITWRIGHT_KERNELS_LEVELS_INL_H
#else
#define BITWRIGHT_KERNELS_LEVELS_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <limits>

#include "kernels/tile.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, kTileRows>;
using Vec = hn::Vec<Tag>;

HWY_INLINE std::int64_t lane_count() { return static_cast<std::int64_t>(hn::Lanes(Tag())); }
HWY_INLINE Vec splat(float value) { return hn::Set(Tag(), value); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void store(Vec value, float* to) { hn::StoreU(value, Tag(), to); }

// 1 / scale, or 0 where that would overflow.
HWY_INLINE Vec inverse(Vec scale) {
  return hn::IfThenElseZero(hn::Gt(hn::Abs(scale), splat(1e-30F)), hn::Div(splat(1), scale));
}

struct NearestInteger {
  float low;
  float high;

  HWY_INLINE Vec operator()(Vec x) const {
    return hn::Round(hn::Clamp(x, splat(low), splat(high)));
  }
};

struct NearestE4m3 {
  HWY_INLINE Vec operator()(Vec x) const {
    // Three mantissa bits: the spacing is an eighth of x's power of two, and at least 2^-9.
    const Vec clamped = hn::Clamp(x, splat(-448), splat(448));
    const Vec power = hn::And(clamped, splat(std::numeric_limits<float>::infinity()));
    const Vec spacing = hn::Max(hn::Mul(power, splat(0.125F)), splat(0x1p-9F));
    return hn::Mul(hn::Round(hn::Div(clamped, spacing)), spacing);
  }
};

class NearestInTable {
 public:
  explicit NearestInTable(std::span<const float> table) {
    values_.fill(table.back());
    borders_.fill(std::numeric_limits<float>::infinity());
    for (std::size_t k = 0; k + 1 < table.size(); ++k) {
      values_[k] = table[k];
      borders_[k] = 0.5F * (table[k] + table[k + 1]);
    }
  }

  HWY_INLINE Vec operator()(Vec x) const {
    if (lane_count() == kEntries) return bisect(x);
    Vec level = splat(values_[0]);
    for (int k = 1; k < kEntries; ++k) {
      level = hn::IfThenElse(hn::Gt(x, splat(borders_[k - 1])), splat(values_[k]), level);
    }
    return level;
  }

  [[nodiscard]] HWY_INLINE Vec index_of(Vec x) const {
    Vec index = splat(0);
    for (const float border : borders_) {
      index = hn::Add(index, hn::IfThenElseZero(hn::Gt(x, splat(border)), splat(1)));
    }
    return index;
  }

 private:
  static constexpr int kEntries = 16;

  // Where the whole table fits one register.
  [[nodiscard]] HWY_INLINE Vec bisect(Vec x) const {
    const hn::RebindToSigned<Tag> ints;
    const auto lookup = [](const float* table, auto index) HWY_ATTR {
      return hn::TableLookupLanes(load(table), hn::IndicesFromVec(Tag(), index));
    };
    auto index = hn::Zero(ints);
    HWY_UNROLL(4)
    for (int step = kEntries / 2; step > 0; step /= 2) {
      const Vec border = lookup(borders_.data(), hn::Add(index, hn::Set(ints, step - 1)));
      const auto above = hn::RebindMask(ints, hn::Gt(x, border));
      index = hn::MaskedAddOr(index, above, index, hn::Set(ints, step));
    }
    return lookup(values_.data(), index);
  }

  std::array<float, kEntries> values_{};
  std::array<float, kEntries> borders_{};  // borders_[k] lies between entries k and k + 1
};

// Calls `body` with the rounding functor for `levels`.
template <class Body>
HWY_INLINE void with_nearest(const Levels& levels, Body body) {
  switch (levels.kind) {
    case Levels::Kind::Integer: return body(NearestInteger{.low = levels.low, .high = levels.high});
    case Levels::Kind::Table: return body(NearestInTable(levels.table));
    case Levels::Kind::E4m3: return body(NearestE4m3{});
  }
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
