// Vectors of floats from and to either type of Values, compiled once for each SIMD target.
#if defined(BITWRIGHT_KERNELS_VALUES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BITWRIGHT_KERNELS_VALUES_INL_H
#undef BITWRIGHT_KERNELS_VALUES_INL_H
#else
#define BITWRIGHT_KERNELS_VALUES_INL_H
#endif

#include <type_traits>

#include "kernels/levels-inl.h"
#include "kernels/values.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

/// One vector's place in arrays. Unless it is whole, only `count` lanes are there; the rest read 0.
template <bool kWhole>
struct Place {
  std::int64_t first;
  std::size_t count;

  template <class Stored>
  HWY_INLINE Vec read(const Stored* array) const {
    const hn::Rebind<Stored, Tag> d;
    const auto stored = kWhole ? hn::LoadU(d, array + first) : hn::LoadN(d, array + first, count);
    if constexpr (std::is_same_v<Stored, float>) {
      return stored;
    } else {
      return hn::PromoteTo(Tag(), stored);
    }
  }

  template <class Stored>
  HWY_INLINE void write(Vec values, Stored* array) const {
    const hn::Rebind<Stored, Tag> d;
    const auto put = [&](auto stored) HWY_ATTR {
      kWhole ? hn::StoreU(stored, d, array + first) : hn::StoreN(stored, d, array + first, count);
    };
    if constexpr (std::is_same_v<Stored, float>) {
      put(values);
    } else {
      put(hn::DemoteTo(d, values));
    }
  }
};

template <class Body>
HWY_INLINE void for_each_place(std::int64_t size, Body body) {
  std::int64_t first = 0;
  for (; first + lane_count() <= size; first += lane_count()) body(Place<true>{first, 0});
  if (first < size) body(Place<false>{first, static_cast<std::size_t>(size - first)});
}

/// Calls `body` with a pointer of the values' own type.
template <class Body>
HWY_INLINE auto with_type(Values values, Body body) {
  return values.bf16 ? body(static_cast<hwy::bfloat16_t*>(values.data))
                     : body(static_cast<float*>(values.data));
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
