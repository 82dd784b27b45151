#include "model/fused.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace bitwright {
namespace {

using Inputs = std::vector<Tensor>;
using Function = std::function<Tensor(const Inputs&)>;

// Widths that fill no vector, whole vectors, and several tasks with a remainder.
constexpr std::array<std::int64_t, 3> kWidths{6, 64, 1046};

double gap(const Tensor& ours, const Tensor& reference) {
  return ((ours.to(at::kDouble) - reference).norm() / reference.norm()).item<double>();
}

// Compares the values and the gradients with `reference` in double, in both types.
void expect_same(const Inputs& values, const Function& ours, const Function& reference) {
  for (const auto& [type, tolerance] : {std::pair{at::kFloat, 2e-6}, {at::kBFloat16, 4e-3}}) {
    Inputs inputs;
    Inputs wide;
    for (const Tensor& x : values) {
      inputs.push_back(x.to(type).detach().requires_grad_());
      wide.push_back(x.to(type).to(at::kDouble).requires_grad_());
    }
    const Tensor found = ours(inputs);
    const Tensor expected = reference(wide);
    EXPECT_LT(gap(found, expected), tolerance);
    const Tensor seed = at::randn(found.sizes()).to(found.dtype());
    const Inputs at_inputs = torch::autograd::grad({found}, inputs, {seed});
    const Inputs at_wide = torch::autograd::grad({expected}, wide, {seed.to(at::kDouble)});
    for (std::size_t i = 0; i < inputs.size(); ++i)
      EXPECT_LT(gap(at_inputs[i], at_wide[i]), tolerance);
  }
}

class Fused : public testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    at::manual_seed(1);
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Targets, Fused, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

TEST_P(Fused, NormMatchesItsFormula) {
  for (const std::int64_t width : kWidths) {
    const Tensor weight = at::randn(width);
    expect_same(
        {at::randn({7, 11, width})},
        [&](const Inputs& x) { return rms_norm(x[0], weight, 0.1, x[0].scalar_type()); },
        [&](const Inputs& x) {
          return x[0] / (x[0].square().mean(2, true) + 0.1).sqrt() * weight;
        });
  }
}

TEST_P(Fused, SwigluMatchesLibTorchFarIntoBothTails) {
  for (const std::int64_t width : kWidths) {
    expect_same(
        {at::randn({77, width}).pow(3) * 4, at::randn({77, width})},
        [](const Inputs& x) { return swiglu(x[0], x[1]); },
        [](const Inputs& x) { return at::silu(x[0]) * x[1]; });
  }
}

TEST_P(Fused, TurningIsAProductOfComplexNumbers) {
  for (const std::int64_t width : kWidths) {
    for (const std::int64_t pairs : {width / 2, width / 5}) {
      const Tensor turns = at::randn({13, pairs}, at::kComplexFloat);
      const auto ours = [&](const Inputs& x) {
        return turn_heads(x[0], at::real(turns).contiguous(), at::imag(turns).contiguous());
      };
      expect_same({at::randn({2, 13, 3, width})}, ours, [&](const Inputs& x) {
        const Inputs parts = x[0].split_with_sizes({pairs, pairs, width - 2 * pairs}, 3);
        const Tensor turned = at::complex(parts[0], parts[1]) * turns.unsqueeze(1);
        return at::cat({at::real(turned), at::imag(turned), parts[2]}, 3);
      });
    }
  }
}

TEST_P(Fused, RowsAreWeightedAddedAndBounded) {
  for (const std::int64_t width : kWidths) {
    const Tensor x = at::randn({77, width}).to(at::kBFloat16);
    const Tensor wide = x.to(at::kDouble);
    const Tensor weights = at::rand(77);
    EXPECT_LT(gap(weighted(x, weights), wide * weights.sqrt().unsqueeze(1)), 4e-3);
    const Tensor sum = at::ones({77, width});
    add_multiple(sum, -0.25, x);
    EXPECT_LT(gap(sum, 1 - wide / 4), 1e-6);
    x[-1][-1] = -9;
    EXPECT_EQ(largest_element(x), 9);
    x[0][0] = NAN;
    EXPECT_TRUE(std::isnan(largest_element(x)));
  }
}

}  // namespace
}  // namespace bitwright
