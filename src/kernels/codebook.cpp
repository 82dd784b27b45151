#include "kernels/codebook.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codebook.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

#define BITWRIGHT_LANES HWY_INLINE
#define BITWRIGHT_LANES_LAMBDA HWY_ATTR
#include "kernels/word_fit-inl.h"

using HalfCosts = std::array<Vec, 81>;

// The weighted squared distance from x to every half of a word that `digits` can spell.
HWY_INLINE void cost_halves(const Codebook& book, const Vec* x, const float* metric,
                            HalfCosts& costs) {
  const auto base = static_cast<int>(book.digits.size());
  costs[0] = splat(0);
  for (int j = 0, known = 1; j < book.width / 2; ++j, known *= base) {
    for (int digit = base - 1; digit >= 0; --digit) {
      const Vec gap = hn::Sub(x[j], splat(book.digits[digit]));
      const Vec cost = hn::Mul(hn::Mul(gap, gap), splat(metric[j]));
      for (int i = 0; i < known; ++i) costs[digit * known + i] = hn::Add(costs[i], cost);
    }
  }
}

// Replaces x with the nearest word.
HWY_INLINE void nearest_word(const Codebook& book, const float* metric, Vec* x) {
  HalfCosts front;
  HalfCosts back;
  cost_halves(book, x, metric, front);
  cost_halves(book, x + book.width / 2, metric + book.width / 2, back);
  const hn::RebindToUnsigned<Tag> bits;
  const auto index_bits = hn::Set(bits, kWordIndexBits);
  auto least = hn::Set(bits, ~0U);
  auto index = hn::Zero(bits);
  HWY_UNROLL(4)
  for (const auto& [first, second] : book.halves) {
    const auto cost = hn::BitCast(bits, hn::Add(front[first], back[second]));
    least = hn::Min(least, hn::Or(hn::AndNot(index_bits, cost), index));
    index = hn::Add(index, hn::Set(bits, 1));
  }
  const auto start = hn::BitCast(hn::RebindToSigned<Tag>(),
                                 hn::Mul(hn::And(least, index_bits), hn::Set(bits, book.width)));
  for (int j = 0; j < book.width; ++j) x[j] = hn::GatherIndex(Tag(), &book.words[j], start);
}

void round_group(const Codebook& book, const WordProblem& problem, std::span<const float> tried,
                 float* scales, float* levels) {
  const std::array metric = metric_of(problem.feedback, problem.pivots.data());
  const auto search = [&](const float* weights, Vec* x)
                          HWY_ATTR { nearest_word(book, weights, x); };
  std::array<Vec, kWordGroup> found;
  for (std::int64_t lane = 0; lane < kTileRows; lane += lane_count()) {
    const WordGroup group{&problem.weights[lane], &problem.pull[lane], kTileRows, problem.feedback,
                          problem.pivots.data(),  book.spelling,       book.width};
    Vec least = splat(0);
    for (std::size_t at = 0; at < tried.size(); at += kTileRows) {
      const Vec scale = load(&tried[at + lane]);
      const Vec cost = try_scale(group, search, metric.data(), scale, found.data());
      const auto better = at == 0 ? hn::Eq(least, least) : hn::Lt(cost, least);
      least = hn::IfThenElse(better, cost, least);
      hn::BlendedStore(scale, better, Tag(), scales + lane);
      for (std::int64_t j = 0; j < problem.feedback.rows; ++j)
        hn::BlendedStore(found[j], better, Tag(), levels + j * kTileRows + lane);
    }
  }
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright::kernels {

HWY_EXPORT(round_group);

void round_to_words(const Codebook& book, const WordProblem& problem, std::span<const float> tried,
                    std::span<float> scales, std::span<float> levels) {
  HWY_DYNAMIC_DISPATCH(round_group)(book, problem, tried, scales.data(), levels.data());
}

}  // namespace bitwright::kernels
#endif
