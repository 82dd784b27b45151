#include "kernels/integer_product.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <type_traits>

#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer_product.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

// A panel is one stretch of 16 lines: their 16 scales, then [pairs][16] words of two values each.
// Words are kept in floats, so that a panel is a tile.
constexpr std::int64_t kStretch = 256;
constexpr std::int64_t kDepthStep = 8;  // stretches are padded with zeros to a multiple of this
constexpr std::int64_t kRowsAtOnce = 4;
constexpr std::int64_t kTaskLines = 128;

using Eight = hn::CappedTag<float, kTileRows / 2>;
using Words = hn::Rebind<std::int32_t, Eight>;
using Halves = hn::Repartition<std::int16_t, Words>;
using Word = hn::Vec<Words>;

constexpr std::int64_t round_up(std::int64_t n, std::int64_t step) {
  return (n + step - 1) / step * step;
}

HWY_INLINE Word load_words(const float* from) {
  return hn::BitCast(Words(), hn::LoadU(Eight(), from));
}

HWY_INLINE void store_pairs(Word even, Word odd, float* to) {
  const Word both = hn::Or(hn::And(even, hn::Set(Words(), 0xFFFF)), hn::ShiftLeft<16>(odd));
  hn::StoreU(hn::BitCast(Eight(), both), Eight(), to);
}

// Fills `words` with the bfloat16 values of at most 16 lines.
void gather_pairs(const Bf16Lines& lines, std::int64_t depth, std::span<float> words) {
  const bool whole = lines.count == kTileRows && depth % kDepthStep == 0;
  if (whole && lines.depth_stride == 1) {
    std::array<const float*, kTileRows> rows{};
    for (int r = 0; r < kTileRows; ++r)
      rows[r] = reinterpret_cast<const float*>(lines.data + r * lines.line_stride);
    gather_tile(rows, words);
  } else if (whole && lines.line_stride == 1) {
    for (std::int64_t k = 0; k < depth; k += 2) {
      for (std::size_t lane = 0; lane < kTileRows; lane += hn::Lanes(Eight())) {
        const auto at = [&](std::int64_t place) HWY_ATTR {
          const std::uint16_t* from = lines.data + place * lines.depth_stride + lane;
          return hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<std::uint16_t, Words>(), from));
        };
        store_pairs(at(k), at(k + 1), &words[k / 2 * kTileRows + lane]);
      }
    }
  } else {
    std::array<std::uint16_t, kTileRows * kStretch> padded{};
    for (std::int64_t i = 0; i < lines.count; ++i) {
      for (std::int64_t k = 0; k < depth; ++k)
        padded[i * kStretch + k] = lines.data[i * lines.line_stride + k * lines.depth_stride];
    }
    gather_pairs({padded.data(), kTileRows, kStretch, 1}, round_up(depth, kDepthStep), words);
  }
}

// Replaces a panel's bfloat16 values by integers, and sets its scales.
void round_panel(std::span<float> panel) {
  const Eight d;
  for (std::size_t lane = 0; lane < kTileRows; lane += hn::Lanes(d)) {
    const auto for_each_pair = [&](auto body) HWY_ATTR {
      for (std::size_t i = kTileRows + lane; i < panel.size(); i += kTileRows) {
        const Word both = load_words(&panel[i]);
        body(hn::BitCast(d, hn::ShiftLeft<16>(both)),
             hn::BitCast(d, hn::AndNot(hn::Set(Words(), 0xFFFF), both)), &panel[i]);
      }
    };
    // Squares could leave float32's range, so the largest magnitude is divided out first.
    Word top = hn::BitCast(Words(), hn::Set(d, 1e-30F));
    for_each_pair([&](auto even, auto odd, float*) HWY_ATTR {
      const auto bits = [](auto x) HWY_ATTR { return hn::BitCast(Words(), hn::Abs(x)); };
      top = hn::Max(top, hn::Max(bits(even), bits(odd)));
    });
    const auto shrink = hn::Div(hn::Set(d, 1), hn::BitCast(d, top));
    auto squares = hn::Set(d, 0.01F);
    for_each_pair([&](auto even, auto odd, float*) HWY_ATTR {
      even = hn::Mul(even, shrink);
      odd = hn::Mul(odd, shrink);
      squares = hn::Add(squares, hn::MulAdd(even, even, hn::Mul(odd, odd)));
    });
    const auto gain = hn::Div(hn::Mul(shrink, hn::Set(d, 32767)), hn::Sqrt(squares));
    hn::StoreU(hn::Div(hn::Set(d, 1), gain), d, &panel[lane]);
    for_each_pair([&](auto even, auto odd, float* to) HWY_ATTR {
      store_pairs(hn::NearestInt(hn::Mul(even, gain)), hn::NearestInt(hn::Mul(odd, gain)), to);
    });
  }
}

// One side, as panels in the order [16 lines][stretch].
class Packed {
 public:
  Packed(const Bf16Lines& lines, std::int64_t depth)
      : depth_(round_up(depth, kDepthStep)),
        band_(kTileRows * (depth_ / 2 + round_up(depth, kStretch) / kStretch)),
        words_(hwy::AllocateAligned<float>(round_up(lines.count, kTileRows) / kTileRows * band_)) {
    if (!words_) throw std::bad_alloc();
    parallel_for(round_up(lines.count, kTaskLines) / kTaskLines, [&](std::int64_t task) {
      const std::int64_t end = std::min(lines.count, (task + 1) * kTaskLines);
      for (std::int64_t k = 0; k < depth; k += kStretch) {
        for (std::int64_t line = task * kTaskLines; line < end; line += kTileRows) {
          Bf16Lines some = lines;
          some.data += line * lines.line_stride + k * lines.depth_stride;
          some.count = std::min(kTileRows, end - line);
          gather_pairs(some, std::min(kStretch, depth - k), panel(line, k).subspan(kTileRows));
          round_panel(panel(line, k));
        }
      }
    });
  }

  [[nodiscard]] std::span<float> panel(std::int64_t line, std::int64_t k) const {
    const std::int64_t at = line / kTileRows * band_ + kTileRows * (k / 2 + k / kStretch);
    return std::span(&words_[at], kTileRows * (1 + std::min(kStretch, depth_ - k) / 2));
  }

 private:
  std::int64_t depth_;
  std::int64_t band_;
  hwy::AlignedFreeUniquePtr<float[]> words_;  // NOLINT(modernize-avoid-c-arrays)
};

// Adds the products of four lines of one panel with all of another's to four rows of `sums`.
HWY_INLINE void multiply_panels(const float* left, std::span<const float> right, float* sums) {
  const Eight d;
  const std::size_t lanes = hn::Lanes(d);
  for (std::size_t lane = 0; lane < kTileRows; lane += 2 * lanes) {
    std::array<Word, 2 * kRowsAtOnce> totals;
    totals.fill(hn::Zero(Words()));
    HWY_UNROLL(4)
    for (std::size_t i = kTileRows; i < right.size(); i += kTileRows) {
      const std::array columns{hn::BitCast(Halves(), load_words(&right[i + lane])),
                               hn::BitCast(Halves(), load_words(&right[i + lane + lanes]))};
      HWY_UNROLL(8)
      for (std::size_t t = 0; t < totals.size(); ++t) {
        const auto row = hn::BitCast(Halves(), hn::Set(d, left[i + t / 2]));
        totals[t] = hn::Add(totals[t], hn::WidenMulPairwiseAdd(Words(), row, columns[t % 2]));
      }
    }
    HWY_UNROLL(8)
    for (std::size_t t = 0; t < totals.size(); ++t) {
      const std::size_t column = lane + t % 2 * lanes;
      float* sum = sums + t / 2 * kTaskLines + column;
      const auto scaled = hn::Mul(hn::ConvertTo(d, totals[t]), hn::Set(d, left[t / 2]));
      hn::StoreU(hn::MulAdd(scaled, hn::LoadU(d, &right[column]), hn::LoadU(d, sum)), d, sum);
    }
  }
}

template <class Stored>
void store_row(std::span<const float> sums, bool add, Stored* out) {
  const hn::Rebind<Stored, Tag> d;
  const auto update = [&](std::size_t i, auto read, auto write) HWY_ATTR {
    const Vec sum = load(&sums[i]);
    if constexpr (std::is_same_v<Stored, float>) {
      write(add ? hn::Add(sum, read()) : sum);
    } else {
      write(hn::DemoteTo(d, add ? hn::Add(sum, hn::PromoteTo(Tag(), read())) : sum));
    }
  };
  std::size_t i = 0;
  for (; i + lane_count() <= sums.size(); i += lane_count()) {
    update(
        i, [&]() HWY_ATTR { return hn::LoadU(d, out + i); },
        [&](auto sum) HWY_ATTR { hn::StoreU(sum, d, out + i); });
  }
  if (const std::size_t left = sums.size() - i; left > 0) {
    update(
        i, [&]() HWY_ATTR { return hn::LoadN(d, out + i, left); },
        [&](auto sum) HWY_ATTR { hn::StoreN(sum, d, out + i, left); });
  }
}

void multiply_lines(const Bf16Lines& left, const Bf16Lines& right, std::int64_t depth,
                    const ProductOutput& out) {
  const Packed rows(left, depth);
  const Packed columns(right, depth);
  const std::int64_t across = round_up(right.count, kTaskLines) / kTaskLines;
  const std::int64_t down = round_up(left.count, kTaskLines) / kTaskLines;
  parallel_for(down * across, [&](std::int64_t task) HWY_ATTR {
    const std::int64_t top = task / across * kTaskLines;
    const std::int64_t side = task % across * kTaskLines;
    const std::int64_t height = std::min(kTaskLines, left.count - top);
    const std::int64_t width = std::min(kTaskLines, right.count - side);
    HWY_ALIGN std::array<float, kTaskLines * kTaskLines> sums{};
    for (std::int64_t k = 0; k < depth; k += kStretch) {
      for (std::int64_t j = 0; j < width; j += kTileRows) {
        const std::span panel = columns.panel(side + j, k);
        for (std::int64_t i = 0; i < height; i += kRowsAtOnce)
          multiply_panels(&rows.panel(top + i, k)[i % kTileRows], panel, &sums[i * kTaskLines + j]);
      }
    }
    for (std::int64_t i = 0; i < height; ++i) {
      const std::span row = std::span(sums).subspan(i * kTaskLines, width);
      const std::int64_t at = (top + i) * out.stride + side;
      if (out.bf16) {
        store_row(row, out.add, static_cast<hwy::bfloat16_t*>(out.data) + at);
      } else {
        store_row(row, out.add, static_cast<float*>(out.data) + at);
      }
    }
  });
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright::kernels {

HWY_EXPORT(multiply_lines);

void integer_product(const Bf16Lines& left, const Bf16Lines& right, std::int64_t depth,
                     const ProductOutput& out) {
  HWY_DYNAMIC_DISPATCH(multiply_lines)(left, right, depth, out);
}

}  // namespace bitwright::kernels
#endif
