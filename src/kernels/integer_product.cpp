#include "kernels/integer_product.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>

#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer_product.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

constexpr std::int64_t kRowsAtOnce = 4;
constexpr std::int64_t kTaskLines = 128;

// Adds the 32-bit totals of four lines with sixteen, times both sides' scales, to rows of `sums`.
template <class Total>
HWY_INLINE void add_scaled(Total total, const float* left, const float* right, float* sums) {
  const Eight d;
  HWY_UNROLL(8)
  for (std::size_t t = 0; t < 2 * kRowsAtOnce; ++t) {
    const std::size_t column = t % 2 * hn::Lanes(d);
    float* sum = sums + t / 2 * kTaskLines + column;
    const auto scaled = hn::Mul(hn::ConvertTo(d, total(t)), hn::Set(d, left[t / 2]));
    hn::StoreU(hn::MulAdd(scaled, hn::LoadU(d, right + column), hn::LoadU(d, sum)), d, sum);
  }
}

// Each adds the products of four lines of one panel with two vectors of another's to `sums`.
HWY_INLINE void multiply_panels(ShortPanels /*kind*/, const float* left, const float* right,
                                std::size_t size, float* sums) {
  const std::size_t lanes = hn::Lanes(Eight());
  std::array<Word, 2 * kRowsAtOnce> totals;
  totals.fill(hn::Zero(Words()));
  HWY_UNROLL(4)
  for (std::size_t i = kTileRows; i < size; i += kTileRows) {
    const std::array columns{hn::BitCast(Halves(), load_words(right + i)),
                             hn::BitCast(Halves(), load_words(right + i + lanes))};
    HWY_UNROLL(8)
    for (std::size_t t = 0; t < totals.size(); ++t) {
      const auto row = hn::BitCast(Halves(), hn::Set(Eight(), left[i + t / 2]));
      totals[t] = hn::Add(totals[t], hn::WidenMulPairwiseAdd(Words(), row, columns[t % 2]));
    }
  }
  add_scaled([&](std::size_t t) HWY_ATTR { return totals[t]; }, left, right, sums);
}

HWY_INLINE void multiply_panels(BytePanels /*kind*/, const float* left, const float* right,
                                std::size_t size, float* sums) {
  const hn::Repartition<std::uint8_t, Words> unsigned_bytes;
  const hn::Repartition<std::int8_t, Words> signed_bytes;
  const std::size_t lanes = hn::Lanes(Eight());
  for (const float* end = right + size; right < end;
       left += BytePanels::kStretchWords, right += BytePanels::kStretchWords) {
    std::array<hn::Vec<Halves>, 2 * kRowsAtOnce> totals;
    HWY_UNROLL(8)
    for (std::size_t t = 0; t < totals.size(); ++t)
      totals[t] = hn::BitCast(Halves(), load_words(right + kTileRows + t % 2 * lanes));
    HWY_UNROLL(4)
    for (std::size_t i = 2 * kTileRows; i < BytePanels::kStretchWords; i += kTileRows) {
      const std::array columns{hn::BitCast(signed_bytes, load_words(right + i)),
                               hn::BitCast(signed_bytes, load_words(right + i + lanes))};
      HWY_UNROLL(8)
      for (std::size_t t = 0; t < totals.size(); ++t) {
        const auto row = hn::BitCast(unsigned_bytes, hn::Set(Eight(), left[i + t / 2]));
        totals[t] = hn::Add(totals[t], hn::SatWidenMulPairwiseAdd(Halves(), row, columns[t % 2]));
      }
    }
    const auto total = [&](std::size_t t) HWY_ATTR {
      return hn::WidenMulPairwiseAdd(Words(), totals[t], hn::Set(Halves(), 1));
    };
    add_scaled(total, left, right, sums);
  }
}

std::int64_t tasks_of(std::int64_t lines) { return round_up(lines, kTaskLines) / kTaskLines; }

// Panels lie in the order [16 lines][depth].
template <class Panels>
HWY_INLINE std::span<float> panel_of(const PackedLines& packed, std::int64_t line, std::int64_t k) {
  return std::span(&packed.words[line / kTileRows * Panels::words(packed.depth) + Panels::words(k)],
                   Panels::words(std::min(kPanelDepth, packed.depth - k)));
}

template <class Panels>
void pack_as(const Lines& lines, Side side, PackedLines& packed) {
  constexpr std::int64_t kTaskDepth = 2 * kPanelDepth;
  packed.words = hwy::AllocateAligned<float>(round_up(lines.count, kTileRows) / kTileRows *
                                             Panels::words(packed.depth));
  if (!packed.words) throw std::bad_alloc();
  const std::int64_t deep = round_up(packed.depth, kTaskDepth) / kTaskDepth;
  parallel_for(tasks_of(lines.count) * deep, [&](std::int64_t task) HWY_ATTR {
    const std::int64_t top = task / deep * kTaskLines;
    const std::int64_t end = std::min(lines.count, top + kTaskLines);
    const std::int64_t start = task % deep * kTaskDepth;
    for (std::int64_t k = start; k < std::min(packed.depth, start + kTaskDepth); k += kPanelDepth) {
      for (std::int64_t line = top; line < end; line += kTileRows) {
        Lines some = lines;
        some.values = some.values.from(line * some.line_stride + k * some.depth_stride);
        some.count = std::min(kTileRows, end - line);
        pack_panel(Panels(), some, std::min(kPanelDepth, packed.depth - k), side == Side::Left,
                   panel_of<Panels>(packed, line, k));
      }
    }
  });
}

void pack_side(const Lines& lines, Side side, PackedLines& packed) {
  if (packed.integers == Integers::Of8Bits) return pack_as<BytePanels>(lines, side, packed);
  pack_as<ShortPanels>(lines, side, packed);
}

void store_row(std::span<const float> sums, bool add, Values out) {
  with_type(out, [&](auto* row) HWY_ATTR {
    for_each_place(std::ssize(sums), [&](auto at) HWY_ATTR {
      const Vec sum = at.read(sums.data());
      at.write(add ? hn::Add(sum, at.read(row)) : sum, row);
    });
  });
}

// The square of results from row `top` and column `side` on.
template <class Panels>
void multiply_square(const PackedLines& left, const RightSide& right, std::int64_t top,
                     std::int64_t side) {
  const std::int64_t height = std::min(kTaskLines, left.count - top);
  const std::int64_t width = std::min(kTaskLines, right.lines->count - side);
  const ProductOutput& out = right.out;
  if (out.lower && side >= top + height + right.lines->count - left.count) return;
  HWY_ALIGN std::array<float, kTaskLines * kTaskLines> sums;
  std::fill_n(sums.begin(), round_up(height, kRowsAtOnce) * kTaskLines, 0.0F);
  const auto step = 2 * static_cast<std::int64_t>(hn::Lanes(Eight()));
  for (std::int64_t k = 0; k < left.depth; k += kPanelDepth) {
    for (std::int64_t j = 0; j < width; j += step) {
      const std::span panel = panel_of<Panels>(*right.lines, side + j, k);
      for (std::int64_t i = 0; i < height; i += kRowsAtOnce) {
        multiply_panels(Panels(), &panel_of<Panels>(left, top + i, k)[i % kTileRows],
                        &panel[j % kTileRows], panel.size(), &sums[i * kTaskLines + j]);
      }
    }
  }
  for (std::int64_t i = 0; i < height; ++i) {
    store_row(std::span(sums).subspan(i * kTaskLines, width), out.add,
              out.values.from((top + i) * out.stride + side));
  }
}

// Squares are taken in bands of rows, so that each right panel serves a band from the cache.
void multiply_sides(const PackedLines& left, std::span<const RightSide> rights) {
  constexpr std::int64_t kBand = 4;
  const std::int64_t down = tasks_of(left.count);
  std::int64_t across = 0;
  for (const RightSide& right : rights) across += tasks_of(right.lines->count);
  const auto multiply = left.integers == Integers::Of8Bits ? multiply_square<BytePanels>
                                                           : multiply_square<ShortPanels>;
  parallel_for(down * across, [&](std::int64_t task) HWY_ATTR {
    const std::int64_t band = task / (kBand * across) * kBand;
    const std::int64_t height = std::min(kBand, down - band);
    const std::int64_t within = task - band * across;
    std::int64_t column = within / height;
    auto right = rights.begin();
    for (; column >= tasks_of(right->lines->count); ++right)
      column -= tasks_of(right->lines->count);
    multiply(left, *right, (band + within % height) * kTaskLines, column * kTaskLines);
  });
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright::kernels {

HWY_EXPORT(pack_side);
HWY_EXPORT(multiply_sides);

PackedLines pack_lines(const Lines& lines, std::int64_t depth, Integers integers, Side side) {
  PackedLines packed{.count = lines.count, .depth = depth, .integers = integers};
  HWY_DYNAMIC_DISPATCH(pack_side)(lines, side, packed);
  return packed;
}

void integer_product(const PackedLines& left, std::span<const RightSide> rights) {
  HWY_DYNAMIC_DISPATCH(multiply_sides)(left, rights);
}

}  // namespace bitwright::kernels
#endif
