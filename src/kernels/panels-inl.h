// The operands of integer_product, rounded and packed. Compiled once for each SIMD target.
#if defined(BITWRIGHT_KERNELS_PANELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BITWRIGHT_KERNELS_PANELS_INL_H
#undef BITWRIGHT_KERNELS_PANELS_INL_H
#else
#define BITWRIGHT_KERNELS_PANELS_INL_H
#endif

#include <algorithm>

#include "kernels/integer_product.h"
#include "kernels/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

// A panel holds up to 256 values of 16 lines, in 32-bit words with one line in each lane. Words are
// kept in floats, so that a panel is a tile.
constexpr std::int64_t kPanelDepth = 256;

using Eight = hn::CappedTag<float, kTileRows / 2>;
using Words = hn::Rebind<std::int32_t, Eight>;
using Halves = hn::Repartition<std::int16_t, Words>;
using Word = hn::Vec<Words>;
using Floats = hn::Vec<Eight>;

constexpr std::int64_t round_up(std::int64_t n, std::int64_t step) {
  return (n + step - 1) / step * step;
}

/// One stretch: 16 scales, then [pairs][16] words of two values.
struct ShortPanels {
  static constexpr std::int64_t kDepthStep = 8;  ///< a line is padded with zeros to a multiple

  static constexpr std::int64_t words(std::int64_t depth) {
    return kTileRows *
           (round_up(depth, kDepthStep) / 2 + round_up(depth, kPanelDepth) / kPanelDepth);
  }
};

/// Stretches of 64 values: 16 scales, 16 starts, then [16][16] words of four values. A word's first
/// two and last two values go to separate 16-bit sums. The left side's values are stored plus 128,
/// and the right side's starts take that out again, modulo 2^16.
struct BytePanels {
  static constexpr std::int64_t kDepthStep = 64;
  static constexpr std::int64_t kStretchWords = kTileRows * (2 + kDepthStep / 4);

  static constexpr std::int64_t words(std::int64_t depth) {
    return round_up(depth, kDepthStep) / kDepthStep * kStretchWords;
  }
};

HWY_INLINE Word load_words(const float* from) {
  return hn::BitCast(Words(), hn::LoadU(Eight(), from));
}

HWY_INLINE void store_words(Word words, float* to) {
  hn::StoreU(hn::BitCast(Eight(), words), Eight(), to);
}

HWY_INLINE Word paired(Word low, Word high) {
  return hn::Or(hn::And(low, hn::Set(Words(), 0xFFFF)), hn::ShiftLeft<16>(high));
}

/// The lines' values as [depth][16] floats, padded with zeros.
using Gathered = std::array<float, kPanelDepth * kTileRows>;

// Pairs of bfloat16 are turned as if they were floats, into the second half, and then spread out.
inline void gather_along(const Lines& lines, std::int64_t depth, Gathered& tile) {
  std::array<const float*, kTileRows> rows{};
  for (std::int64_t r = 0; r < kTileRows; ++r) {
    const std::int64_t line = std::min(r, lines.count - 1);
    rows[r] = static_cast<const float*>(lines.values.from(line * lines.line_stride).data);
  }
  const std::span all = std::span(tile).first(depth * kTileRows);
  if (!lines.values.bf16) return gather_tile(rows, all);
  const std::span pairs = all.last(all.size() / 2);
  gather_tile(rows, pairs);
  for (std::size_t i = 0; i < pairs.size(); i += kTileRows) {
    for (std::size_t lane = 0; lane < kTileRows; lane += hn::Lanes(Eight())) {
      const Word both = load_words(&pairs[i + lane]);
      store_words(hn::ShiftLeft<16>(both), &tile[2 * i + lane]);
      store_words(hn::AndNot(hn::Set(Words(), 0xFFFF), both), &tile[2 * i + kTileRows + lane]);
    }
  }
}

inline void gather(const Lines& lines, std::int64_t depth, std::int64_t padded, Gathered& tile) {
  std::fill(tile.begin() + depth * kTileRows, tile.begin() + padded * kTileRows, 0.0F);
  if (lines.depth_stride == 1 && depth % 2 == 0) return gather_along(lines, depth, tile);
  with_type(lines.values, [&](const auto* values) HWY_ATTR {
    const bool across = lines.line_stride == 1 && lines.count == kTileRows;
    for (std::int64_t k = 0; k < depth; ++k) {
      const auto* from = values + k * lines.depth_stride;
      float* to = &tile[k * kTileRows];
      if (across) {
        for_each_place(kTileRows, [&](auto at) HWY_ATTR { at.write(at.read(from), to); });
        continue;
      }
      for (std::int64_t r = 0; r < kTileRows; ++r)
        to[r] = r < lines.count ? hwy::ConvertScalarTo<float>(from[r * lines.line_stride]) : 0;
    }
  });
}

// Squares could leave float32's range, so each lane is first multiplied by this inverse of its
// largest magnitude. Magnitudes order as their bits do, with NaN last.
HWY_INLINE Floats shrinkage(const float* values, std::int64_t count) {
  const auto bits = [&](std::int64_t k) HWY_ATTR {
    return hn::And(load_words(values + k * kTileRows), hn::Set(Words(), 0x7FFFFFFF));
  };
  Word top = hn::BitCast(Words(), hn::Set(Eight(), 1e-30F));
  for (std::int64_t k = 0; k < count; k += 2) top = hn::Max(top, hn::Max(bits(k), bits(k + 1)));
  return hn::Div(hn::Set(Eight(), 1), hn::BitCast(Eight(), top));
}

// The squared lengths of the first two, and of the last two, of every four values.
HWY_INLINE std::array<Floats, 2> squares(const float* values, std::int64_t count, Floats shrink) {
  std::array sums{hn::Set(Eight(), 0.01F), hn::Set(Eight(), 0.01F)};
  for (std::int64_t k = 0; k < count; k += 4) {
    HWY_UNROLL(2)
    for (std::int64_t half = 0; half < 2; ++half) {
      const float* pair = values + (k + 2 * half) * kTileRows;
      const Floats even = hn::Mul(hn::LoadU(Eight(), pair), shrink);
      const Floats odd = hn::Mul(hn::LoadU(Eight(), pair + kTileRows), shrink);
      sums[half] = hn::Add(sums[half], hn::MulAdd(even, even, hn::Mul(odd, odd)));
    }
  }
  return sums;
}

inline void pack_panel(ShortPanels /*kind*/, const Lines& lines, std::int64_t depth, bool /*left*/,
                       std::span<float> panel) {
  const Eight d;
  const std::int64_t padded = round_up(depth, ShortPanels::kDepthStep);
  HWY_ALIGN Gathered tile;
  gather(lines, depth, padded, tile);
  for (std::size_t lane = 0; lane < kTileRows; lane += hn::Lanes(d)) {
    const Floats shrink = shrinkage(&tile[lane], padded);
    const auto [first, last] = squares(&tile[lane], padded, shrink);
    const Floats gain = hn::Div(hn::Mul(shrink, hn::Set(d, 32767)), hn::Sqrt(hn::Add(first, last)));
    hn::StoreU(hn::Div(hn::Set(d, 1), gain), d, &panel[lane]);
    const auto level = [&](std::int64_t k) HWY_ATTR {
      return hn::NearestInt(hn::Mul(hn::LoadU(d, &tile[k * kTileRows + lane]), gain));
    };
    for (std::int64_t k = 0; k < padded; k += 2)
      store_words(paired(level(k), level(k + 1)), &panel[(1 + k / 2) * kTileRows + lane]);
  }
}

// Two products of a stored 255 and 64 fit 16 bits. Rounding adds at most 2.83 to the length of a
// half, and (211 + 2.83)(150 + 2.83) fits them too.
HWY_INLINE void pack_stretch(const float* values, bool left, float* stretch) {
  constexpr std::int64_t kCount = BytePanels::kDepthStep;
  const Eight d;
  const Floats shrink = shrinkage(values, kCount);
  const auto [first, last] = squares(values, kCount, shrink);
  const Floats by_length = hn::Div(hn::Set(d, left ? 211 : 150), hn::Sqrt(hn::Max(first, last)));
  const Floats gain = hn::Mul(shrink, hn::Min(by_length, hn::Set(d, left ? 127 : 64)));
  // The last term is NaN if a value is not finite, which Min and Max may have hidden.
  hn::StoreU(hn::MulAdd(hn::Add(first, last), hn::Zero(d), hn::Div(hn::Set(d, 1), gain)), d,
             stretch);
  const auto level = [&](std::int64_t k) HWY_ATTR {
    return hn::NearestInt(hn::Mul(hn::LoadU(d, values + k * kTileRows), gain));
  };
  const Word low_bytes = hn::Set(Words(), 0x00FF00FF);
  const Word flip =
      hn::BitCast(Words(), hn::Set(hn::Repartition<std::uint8_t, Words>(), left ? 128 : 0));
  auto sums = hn::Zero(Halves());
  for (std::int64_t k = 0; k < kCount; k += 4) {
    const Word even = paired(level(k), level(k + 2));
    const Word odd = paired(level(k + 1), level(k + 3));
    sums = hn::Add(sums, hn::Add(hn::BitCast(Halves(), even), hn::BitCast(Halves(), odd)));
    const Word bytes = hn::Or(hn::And(even, low_bytes), hn::ShiftLeft<8>(hn::And(odd, low_bytes)));
    store_words(hn::Xor(bytes, flip), stretch + (2 + k / 4) * kTileRows);
  }
  store_words(hn::BitCast(Words(), hn::ShiftLeft<7>(hn::Neg(sums))), stretch + kTileRows);
}

inline void pack_panel(BytePanels /*kind*/, const Lines& lines, std::int64_t depth, bool left,
                       std::span<float> panel) {
  HWY_ALIGN Gathered tile;
  gather(lines, depth, round_up(depth, BytePanels::kDepthStep), tile);
  for (std::int64_t k = 0; k < depth; k += BytePanels::kDepthStep) {
    for (std::size_t lane = 0; lane < kTileRows; lane += hn::Lanes(Eight()))
      pack_stretch(&tile[k * kTileRows + lane], left, &panel[BytePanels::words(k) + lane]);
  }
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
