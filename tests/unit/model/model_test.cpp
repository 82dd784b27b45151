#include <gtest/gtest.h>

#include <numeric>

#include "model/attention.h"
#include "model/matmul.h"
#include "model/tokens.h"

namespace bitwright {
namespace {

double gap(const Tensor& ours, const Tensor& reference) {
  return ((ours.to(at::kDouble) - reference).norm() / reference.norm()).item<double>();
}

TEST(Products, TakeTransposedAndNarrowedViewsInEitherType) {
  at::manual_seed(1);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const double tolerance = type == at::kFloat ? 1e-6 : 3e-4;
    for (const std::int64_t rows : {1, 37}) {
      const Tensor a = at::randn({50, 90}).to(type).narrow(1, 3, rows).t();
      const Tensor b = at::randn({50, 40}).to(type).narrow(1, 5, 21);
      const Tensor expected = at::mm(a.to(at::kDouble), b.to(at::kDouble));
      EXPECT_LT(gap(product(a, b), expected), tolerance);
      const Tensor sum = at::ones({rows, 30}).narrow(1, 2, 21);
      add_product(sum, a, b);
      EXPECT_LT(gap(sum, expected + 1), tolerance);
    }
  }
}

TEST(Product, FillsALowerHalfOfAnyShape) {
  at::manual_seed(4);
  for (const auto& [rows, cols] : {std::pair{300, 300}, {129, 400}, {1, 130}}) {
    const Tensor a = at::randn({rows, 40});
    const Tensor b = at::randn({40, cols});
    for (const Precision precision : {Precision::Full, Precision::Fine}) {
      const Tensor sum = at::ones({rows, cols});
      add_lower_product(sum, a, b, precision);
      const Tensor expected = at::mm(a.to(at::kDouble), b.to(at::kDouble)) + 1;
      EXPECT_LT(gap(sum.tril(cols - rows), expected.tril(cols - rows)), 1e-3) << rows;
    }
  }
}

TEST(Matrix, ServesManyBatchesInBothDirections) {
  at::manual_seed(5);
  const std::vector weights{at::randn({200, 70}), at::randn({3, 70}), at::randn({129, 70})};
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    std::vector<Matrix> matrices;
    matrices.reserve(weights.size());
    for (const Tensor& values : weights) matrices.emplace_back(values, type, Precision::Fine);
    const Tensor all = at::cat(weights).to(at::kDouble);
    const double tolerance = type == at::kFloat ? 1e-3 : 0.02;
    for (const std::int64_t tokens : {600, 5, 130}) {
      const Tensor x = at::randn({tokens, 70}).to(type).requires_grad_();
      const Tensor y = at::cat(apply_matrices(x, matrices), 1);
      const Tensor seed = at::randn_like(y);
      EXPECT_LT(gap(y, at::mm(x.to(at::kDouble), all.t())), tolerance);
      EXPECT_LT(gap(torch::autograd::grad({y}, {x}, {seed})[0], at::mm(seed.to(at::kDouble), all)),
                tolerance);
      if (tokens == 5) matrices[0].release();
    }
  }
}

TEST(Matrix, StaysFineBesideALoudChannel) {
  at::manual_seed(6);
  for (const double loudness : {1.0, 30.0, 1e3, 1e5, 1e-4}) {
    const Tensor x = at::randn({100, 300});
    const Tensor weights = at::randn({80, 300});
    x.select(1, 7).mul_(loudness);
    weights.select(1, 7).div_(loudness);
    const Tensor y = apply_matrices(x, {Matrix(weights, at::kFloat, Precision::Fine)}).front();
    EXPECT_LT(gap(y, at::mm(x.to(at::kDouble), weights.t().to(at::kDouble))), 1.5e-3) << loudness;
  }
}

TEST(Gram, HasBothHalves) {
  at::manual_seed(2);
  const Tensor x = at::randn({64, 600});
  Gram gram(Context(), 600);
  for (const Tensor& half : x.chunk(2)) gram.add(half);
  EXPECT_LT(gap(gram.take(), at::mm(x.t().to(at::kDouble), x.to(at::kDouble))), 0.02);
}

TEST(Tokens, RanksHoldEachWindowOnceInThePartThatOneProcessGivesIt) {
  Windows text{400, std::vector<std::int32_t>(2800)};
  std::iota(text.ids.begin(), text.ids.end(), 0);
  const Windows held_out{100, std::vector<std::int32_t>(200, -1)};
  for (const int ranks : {1, 2, 3, 7}) {
    std::map<std::int64_t, Part> parts;  // by place
    for (int rank = 0; rank < ranks; ++rank) {
      const Tokens tokens(Context(), text, held_out, {rank, ranks});
      EXPECT_EQ(tokens.start_of(Part::HeldOut), (Share{rank, ranks}.of(text).tokens()));
      for (const Batch& batch : tokens.batches) {
        for (std::int64_t t = batch.first; t < batch.first + batch.count; ++t) {
          const std::int64_t place = elements<std::int64_t>(tokens.places)[t];
          ASSERT_TRUE(parts.emplace(place, batch.part).second);
          ASSERT_EQ(elements<std::int64_t>(tokens.ids)[t], place < 2800 ? place : -1);
        }
      }
    }
    ASSERT_EQ(parts.size(), 3000);
    for (const auto& [place, part] : parts)
      ASSERT_EQ(part, place < 2800 ? static_cast<Part>(place / 1600) : Part::HeldOut);
  }
}

TEST(Attention, MatchesAPlainSoftmaxForwardAndBackward) {
  at::manual_seed(3);
  constexpr std::int64_t kLength = 331;
  for (const std::int64_t window : {0, 1, 70}) {
    const std::vector<Tensor> inputs{at::randn({2, kLength, 6, 8}).requires_grad_(),
                                     at::randn({2, kLength, 2, 8}).requires_grad_(),
                                     at::randn({2, kLength, 2, 12}).requires_grad_()};
    const auto heads = [&](int i) {
      return inputs[i].to(at::kDouble).repeat_interleave(i == 0 ? 1 : 3, 2).transpose(1, 2);
    };
    const Tensor behind = at::arange(kLength).unsqueeze(1) - at::arange(kLength);
    const Tensor hidden = behind.lt(0).logical_or(behind.ge(window == 0 ? kLength : window));
    const Tensor scores = (heads(0).matmul(heads(1).mT()) * 0.3).masked_fill(hidden, -1e30);
    const std::vector<double> sinks =
        window == 70 ? std::vector{-2.0, 0.0, 1.0, 2.0, 4.0, 9.0} : std::vector<double>{};
    Tensor total = scores.exp().sum(-1, true);
    if (!sinks.empty()) total = total + at::tensor(sinks).exp().view({-1, 1, 1});
    const Tensor expected = (scores.exp() / total).matmul(heads(2)).transpose(1, 2);
    const Tensor ours = attend(inputs[0], inputs[1], inputs[2], 0.3, window, sinks);
    EXPECT_LT(gap(ours, expected), 1e-5);

    const Tensor seed = at::randn(ours.sizes());
    const auto wanted = torch::autograd::grad({expected}, inputs, {seed.to(at::kDouble)});
    const auto found = torch::autograd::grad({ours}, inputs, {seed});
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(at::allclose(found[i], wanted[i], 1e-3, 1e-4)) << i;
  }
}

}  // namespace
}  // namespace bitwright
