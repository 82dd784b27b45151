#include "model/recurrence.h"

#include <gtest/gtest.h>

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

TEST(DecayingAttention, EqualsTheRecurrenceAcrossChunks) {
  at::manual_seed(2);
  for (const std::int64_t length : {1, 64, 65, 150}) {
    for (const double rate : {0.01, 8.0}) {
      const Tensor q = at::randn({2, 1, length, 8});
      const Tensor k = at::randn({2, 1, length, 8});
      const Tensor v = at::randn({2, 3, length, 12});
      const Tensor log_decay = -rate * at::rand({2, 3, length, 1});
      Tensor state = at::zeros({2, 3, 8, 12}, at::kDouble);
      std::vector<Tensor> outputs;
      for (std::int64_t t = 0; t < length; ++t) {
        state =
            state * log_decay.narrow(2, t, 1).exp() + k.narrow(2, t, 1).mT() * v.narrow(2, t, 1);
        outputs.push_back((state * q.narrow(2, t, 1).mT()).sum(2));
      }
      EXPECT_LT(relative_error(decaying_attention(q, k, v, log_decay), at::stack(outputs, 2)), 1e-4)
          << length << " positions, decay rate " << rate;
    }
  }
}

TEST(Convolution, EqualsLibTorchsAtAnySpacing) {
  at::manual_seed(3);
  for (const std::int64_t spacing : {1, 3}) {
    const Tensor x = at::randn({2, 7, 5});
    const Tensor taps = at::randn({5, 4});
    const Tensor expected = at::conv1d(x.mT(), taps.unsqueeze(1), {}, 1, 3 * spacing, spacing, 5);
    EXPECT_LT(relative_error(convolve(x, taps, spacing), expected.narrow(2, 0, 7).mT()), 1e-6);
  }
}

}  // namespace
}  // namespace bitwright
