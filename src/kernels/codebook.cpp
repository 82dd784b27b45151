#include "kernels/codebook.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codebook.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

using Octet = std::array<Vec, kOctet>;
using HalfCosts = std::array<Vec, 81>;

// The weighted squared distance from x to every half of a word that `magnitudes` can spell.
HWY_INLINE void cost_halves(const Codebook& book, const Vec* x, const float* metric,
                            HalfCosts& costs) {
  const auto base = static_cast<int>(book.magnitudes.size());
  costs[0] = splat(0);
  for (int j = 0, known = 1; j < book.width / 2; ++j, known *= base) {
    for (int digit = base - 1; digit >= 0; --digit) {
      const Vec gap = hn::Sub(x[j], splat(book.magnitudes[digit]));
      const Vec cost = hn::Mul(hn::Mul(gap, gap), splat(metric[j]));
      for (int i = 0; i < known; ++i) costs[digit * known + i] = hn::Add(costs[i], cost);
    }
  }
}

// Replaces x with the nearest word. Costs order as their bits do, so with a word's index in the
// lowest ten, one minimum finds both.
HWY_INLINE void nearest_word(const Codebook& book, const float* metric, Vec* x) {
  HalfCosts front;
  HalfCosts back;
  cost_halves(book, x, metric, front);
  cost_halves(book, x + book.width / 2, metric + book.width / 2, back);
  const hn::RebindToUnsigned<Tag> bits;
  const auto index_bits = hn::Set(bits, 1023);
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

// Where the minus signs are odd in number, turns the one that is cheapest to get wrong.
HWY_INLINE void make_signs_even(const Octet& x, const float* metric, Octet& signs) {
  Vec odd = splat(0);
  Vec least = splat(std::numeric_limits<float>::infinity());
  Vec cheapest = splat(0);
  for (int j = 0; j < kOctet; ++j) {
    odd = hn::Xor(odd, signs[j]);
    const Vec cost = hn::Mul(hn::Abs(x[j]), splat(metric[j]));
    cheapest = hn::IfThenElse(hn::Lt(cost, least), splat(j), cheapest);
    least = hn::Min(cost, least);
  }
  for (int j = 0; j < kOctet; ++j)
    signs[j] = hn::Xor(signs[j], hn::IfThenElseZero(hn::Eq(cheapest, splat(j)), odd));
}

// Replaces x with its levels.
HWY_INLINE void round_octet(const Codebook& book, const float* metric, Octet& x) {
  Octet signs;
  for (int j = 0; j < kOctet; ++j) signs[j] = hn::And(x[j], splat(-0.0F));
  if (book.even_signs) make_signs_even(x, metric, signs);
  for (int j = 0; j < kOctet; ++j) x[j] = hn::Xor(x[j], signs[j]);
  for (int j = 0; j < kOctet; j += book.width) nearest_word(book, metric + j, &x[j]);
  for (int j = 0; j < kOctet; ++j) x[j] = hn::Xor(x[j], signs[j]);
}

// The diagonal of each octet's own quadratic form. The rest of it is left out of the search.
std::array<float, kWordGroup> metric_of(const WordProblem& problem) {
  std::array<float, kWordGroup> metric{};
  for (std::int64_t j = 0; j < problem.feedback.rows; ++j) {
    metric[j] += problem.pivots[j];
    const float* shares = problem.feedback.data + j * problem.feedback.stride;
    for (std::int64_t l = j / kOctet * kOctet; l < j; ++l)
      metric[l] += problem.pivots[j] * shares[l] * shares[l];
  }
  return metric;
}

// Rounds some lanes of the group under one scale, and returns the cost.
HWY_INLINE Vec try_scale(const Codebook& book, const WordProblem& problem, const float* metric,
                         std::int64_t lane, Vec scale, Vec* levels) {
  const auto fed = [&](Vec sum, std::int64_t j, std::int64_t first, std::int64_t end,
                       const Vec* values) HWY_ATTR {
    const float* shares = problem.feedback.data + j * problem.feedback.stride;
    for (std::int64_t l = first; l < end; ++l)
      sum = hn::MulAdd(splat(shares[l]), values[l - first], sum);
    return sum;
  };
  const Vec per_step = inverse(scale);
  std::array<Vec, kWordGroup> errors;
  Vec cost = splat(0);
  for (std::int64_t first = 0; first < problem.feedback.rows; first += kOctet) {
    Octet pull;
    Octet ideal;  // the errors that would leave r at 0
    Octet x;
    for (std::int64_t i = 0, j = first; i < kOctet; ++i, ++j) {
      pull[i] = fed(load(&problem.pull[j * kTileRows + lane]), j, 0, first, errors.data());
      ideal[i] = hn::Neg(fed(pull[i], j, first, j, ideal.data()));
      x[i] = hn::Mul(hn::Sub(load(&problem.weights[j * kTileRows + lane]), ideal[i]), per_step);
    }
    round_octet(book, metric + first, x);
    for (std::int64_t i = 0, j = first; i < kOctet; ++i, ++j) {
      levels[j] = x[i];
      errors[j] = hn::NegMulAdd(x[i], scale, load(&problem.weights[j * kTileRows + lane]));
      const Vec r = fed(hn::Add(pull[i], errors[j]), j, first, j, &errors[first]);
      cost = hn::MulAdd(hn::Mul(r, r), splat(problem.pivots[j]), cost);
    }
  }
  return cost;
}

void round_group(const Codebook& book, const WordProblem& problem, std::span<const float> tried,
                 float* scales, float* levels) {
  const std::array metric = metric_of(problem);
  std::array<Vec, kWordGroup> found;
  for (std::int64_t lane = 0; lane < kTileRows; lane += lane_count()) {
    Vec least = splat(0);
    for (std::size_t at = 0; at < tried.size(); at += kTileRows) {
      const Vec scale = load(&tried[at + lane]);
      const Vec cost = try_scale(book, problem, metric.data(), lane, scale, found.data());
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
