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

// One side, as panels in the order [16 lines][depth].
template <class Panels>
class Packed {
 public:
  Packed(const Lines& lines, std::int64_t depth, bool left)
      : lines_(lines),
        depth_(depth),
        left_(left),
        words_(hwy::AllocateAligned<float>(round_up(lines.count, kTileRows) / kTileRows *
                                           Panels::words(depth))) {
    if (!words_) throw std::bad_alloc();
  }

  [[nodiscard]] std::int64_t tasks() const {
    return round_up(lines_.count, kTaskLines) / kTaskLines;
  }

  void pack(std::int64_t task) const {
    const std::int64_t end = std::min(lines_.count, (task + 1) * kTaskLines);
    for (std::int64_t k = 0; k < depth_; k += kPanelDepth) {
      for (std::int64_t line = task * kTaskLines; line < end; line += kTileRows) {
        Lines some = lines_;
        some.values = some.values.from(line * some.line_stride + k * some.depth_stride);
        some.count = std::min(kTileRows, end - line);
        pack_panel(Panels(), some, std::min(kPanelDepth, depth_ - k), left_, panel(line, k));
      }
    }
  }

  [[nodiscard]] std::span<float> panel(std::int64_t line, std::int64_t k) const {
    return std::span(&words_[line / kTileRows * Panels::words(depth_) + Panels::words(k)],
                     Panels::words(std::min(kPanelDepth, depth_ - k)));
  }

 private:
  Lines lines_;
  std::int64_t depth_;
  bool left_;
  hwy::AlignedFreeUniquePtr<float[]> words_;  // NOLINT(modernize-avoid-c-arrays)
};

void store_row(std::span<const float> sums, bool add, Values out) {
  with_type(out, [&](auto* row) HWY_ATTR {
    for_each_place(std::ssize(sums), [&](auto at) HWY_ATTR {
      const Vec sum = at.read(sums.data());
      at.write(add ? hn::Add(sum, at.read(row)) : sum, row);
    });
  });
}

template <class Panels>
void multiply_as(const Lines& left, const Lines& right, std::int64_t depth,
                 const ProductOutput& out) {
  const Packed<Panels> rows(left, depth, /*left=*/true);
  const Packed<Panels> columns(right, depth, /*left=*/false);
  const std::int64_t down = rows.tasks();
  const std::int64_t across = columns.tasks();
  parallel_for(down + across, [&](std::int64_t task) HWY_ATTR {
    task < down ? rows.pack(task) : columns.pack(task - down);
  });
  parallel_for(down * across, [&](std::int64_t task) HWY_ATTR {
    const std::int64_t top = task / across * kTaskLines;
    const std::int64_t side = task % across * kTaskLines;
    const std::int64_t height = std::min(kTaskLines, left.count - top);
    const std::int64_t width = std::min(kTaskLines, right.count - side);
    HWY_ALIGN std::array<float, kTaskLines * kTaskLines> sums;
    std::fill_n(sums.begin(), round_up(height, kRowsAtOnce) * kTaskLines, 0.0F);
    const auto step = 2 * static_cast<std::int64_t>(hn::Lanes(Eight()));
    for (std::int64_t k = 0; k < depth; k += kPanelDepth) {
      for (std::int64_t j = 0; j < width; j += step) {
        const std::span panel = columns.panel(side + j, k);
        for (std::int64_t i = 0; i < height; i += kRowsAtOnce) {
          multiply_panels(Panels(), &rows.panel(top + i, k)[i % kTileRows], &panel[j % kTileRows],
                          panel.size(), &sums[i * kTaskLines + j]);
        }
      }
    }
    for (std::int64_t i = 0; i < height; ++i) {
      store_row(std::span(sums).subspan(i * kTaskLines, width), out.add,
                out.values.from((top + i) * out.stride + side));
    }
  });
}

void multiply_lines(const Lines& left, const Lines& right, std::int64_t depth,
                    const ProductOutput& out, Integers integers) {
  if (integers == Integers::Of8Bits) return multiply_as<BytePanels>(left, right, depth, out);
  multiply_as<ShortPanels>(left, right, depth, out);
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright::kernels {

HWY_EXPORT(multiply_lines);

void integer_product(const Lines& left, const Lines& right, std::int64_t depth,
                     const ProductOutput& out, Integers integers) {
  HWY_DYNAMIC_DISPATCH(multiply_lines)(left, right, depth, out, integers);
}

}  // namespace bitwright::kernels
#endif
