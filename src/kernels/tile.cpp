#include "kernels/tile.h"

#include <algorithm>

#include "base/float_types.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

// Transposes 4 x 4 floats; `from(i)` and `to(i)` give the addresses of row i.
template <class From, class To>
HWY_INLINE void transpose4(From from, To to) {
  const hn::Full128<float> four;
  const auto a = hn::LoadU(four, from(0));
  const auto b = hn::LoadU(four, from(1));
  const auto c = hn::LoadU(four, from(2));
  const auto d = hn::LoadU(four, from(3));
  const auto ac_low = hn::InterleaveLower(four, a, c);
  const auto ac_high = hn::InterleaveUpper(four, a, c);
  const auto bd_low = hn::InterleaveLower(four, b, d);
  const auto bd_high = hn::InterleaveUpper(four, b, d);
  hn::StoreU(hn::InterleaveLower(four, ac_low, bd_low), four, to(0));
  hn::StoreU(hn::InterleaveUpper(four, ac_low, bd_low), four, to(1));
  hn::StoreU(hn::InterleaveLower(four, ac_high, bd_high), four, to(2));
  hn::StoreU(hn::InterleaveUpper(four, ac_high, bd_high), four, to(3));
}

void gather(const float* const* rows, std::int64_t cols, float* tile) {
  for (std::int64_t r = 0; r < kTileRows; r += 4) {
    std::int64_t c = 0;
    for (; c + 4 <= cols; c += 4) {
      transpose4([&](int i) { return rows[r + i] + c; },
                 [&](int i) { return tile + (c + i) * kTileRows + r; });
    }
    for (; c < cols; ++c) {
      for (std::int64_t i = r; i < r + 4; ++i) tile[c * kTileRows + i] = rows[i][c];
    }
  }
}

void scatter(const float* tile, std::int64_t cols, float* const* rows) {
  for (std::int64_t r = 0; r < kTileRows; r += 4) {
    std::int64_t c = 0;
    for (; c + 4 <= cols; c += 4) {
      transpose4([&](int i) { return tile + (c + i) * kTileRows + r; },
                 [&](int i) { return rows[r + i] + c; });
    }
    for (; c < cols; ++c) {
      for (std::int64_t i = r; i < r + 4; ++i) rows[i][c] = tile[c * kTileRows + i];
    }
  }
}

template <class IndexOf>
HWY_INLINE void store_codes(std::span<const float> values, std::uint8_t* codes, IndexOf index_of) {
  const hn::Rebind<std::uint8_t, Tag> bytes;
  for (std::size_t i = 0; i < values.size(); i += lane_count()) {
    const std::size_t left = values.size() - i;
    const Vec index = index_of(hn::LoadN(Tag(), &values[i], left));
    hn::StoreN(hn::DemoteTo(bytes, hn::NearestInt(index)), bytes, codes + i, left);
  }
}

void to_codes(const Levels& levels, std::span<const float> values, std::uint8_t* codes) {
  if (levels.kind == Levels::Kind::Integer) {
    store_codes(values, codes,
                [low = levels.low](Vec x) HWY_ATTR { return hn::Sub(x, splat(low)); });
  } else if (levels.kind == Levels::Kind::Table) {
    const NearestInTable table(levels.table);
    store_codes(values, codes, [&](Vec x) HWY_ATTR { return table.index_of(x); });
  } else {
    std::ranges::transform(values, codes, to_e4m3);
  }
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright::kernels {

HWY_EXPORT(gather);
HWY_EXPORT(scatter);
HWY_EXPORT(to_codes);

void gather_tile(std::span<const float* const, kTileRows> rows, std::span<float> tile) {
  HWY_DYNAMIC_DISPATCH(gather)(rows.data(), std::ssize(tile) / kTileRows, tile.data());
}

void scatter_tile(std::span<const float> tile, std::span<float* const, kTileRows> rows) {
  HWY_DYNAMIC_DISPATCH(scatter)(tile.data(), std::ssize(tile) / kTileRows, rows.data());
}

void encode_levels(const Levels& levels, std::span<const float> values,
                   std::span<std::uint8_t> codes) {
  HWY_DYNAMIC_DISPATCH(to_codes)(levels, values, codes.data());
}

}  // namespace bitwright::kernels
#endif
