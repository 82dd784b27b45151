#include <gtest/gtest.h>

#include "model/recurrence.h"

namespace bitwright {
namespace {

/// The rule as it is defined, one position at a time, in float64.
Tensor recurrence(const std::vector<Tensor>& inputs) {
  const auto at_position = [&](int input, std::int64_t position) {
    return inputs[input].select(1, position).to(at::kDouble);
  };
  Tensor state = at::zeros({inputs[0].size(0), inputs[1].size(2), inputs[2].size(2)}, at::kDouble);
  std::vector<Tensor> outputs;
  for (std::int64_t t = 0; t < inputs[0].size(1); ++t) {
    const Tensor k = at_position(1, t).unsqueeze(2);
    state = state * at_position(4, t).exp().view({-1, 1, 1});
    const Tensor miss = at_position(2, t) - (state * k).sum(1);
    state = state + k * (miss * at_position(3, t).unsqueeze(1)).unsqueeze(1);
    outputs.push_back((state * at_position(0, t).unsqueeze(2)).sum(1));
  }
  return at::stack(outputs, 1);
}

double relative_error(const Tensor& found, const Tensor& expected) {
  return ((found - expected).norm() / expected.norm().clamp_min(1e-9)).item<double>();
}

TEST(DeltaRule, EqualsTheRecurrenceAndItsGradientAcrossChunks) {
  at::manual_seed(1);
  for (const std::int64_t length : {2, 63, 64, 65, 150}) {
    for (const double rate : {0.01, 1.0, 8.0}) {
      SCOPED_TRACE(testing::Message() << length << " positions, decay rate " << rate);
      const Tensor keys = at::randn({3, length, 8});
      std::vector inputs{at::randn({3, length, 8}), keys / keys.norm(2, {2}, true),
                         at::randn({3, length, 12}), at::rand({3, length}),
                         -rate * at::rand({3, length})};
      for (const Tensor& input : inputs) input.requires_grad_();
      const Tensor found = gated_delta_rule(inputs[0], inputs[1], inputs[2], inputs[3], inputs[4]);
      const Tensor expected = recurrence(inputs);
      EXPECT_LT(relative_error(found, expected), 1e-4);

      const Tensor direction = at::randn_like(found);
      const auto gradients = torch::autograd::grad({(found * direction).sum()}, inputs);
      const auto references = torch::autograd::grad({(expected * direction).sum()}, inputs);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        EXPECT_LT(relative_error(gradients[i], references[i]), 1e-3) << "input " << i;
      }
    }
  }
}

}  // namespace
}  // namespace bitwright
