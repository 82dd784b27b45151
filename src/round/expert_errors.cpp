#include "round/expert_errors.h"

#include "codec/encode.h"
#include "model/matmul.h"
#include "round/round_tensor.h"

namespace bitwright {
namespace {

constexpr std::int64_t kSampleTokens = 128;

}  // namespace

void ExpertSample::offer(const Batch& batch, const Tensor& inputs) {
  Tensor& kept = inputs_[batch.gives_statistics() ? 0 : 1];
  if (kept.defined()) return;
  kept = inputs.slice(0, 0, kSampleTokens).clone();
  kept.slice(0, batch.count).zero_();
}

void ExpertSample::compare(const Codec& codec, const Tensor& target, const Tensor& fold,
                           const Tensor& shipped, ExpertErrors& calibration,
                           ExpertErrors& held_out) const {
  const Tensor plain = rounded_values(codec, fold.defined() ? target / fold : target);
  if (fold.defined()) plain.mul_(fold);
  const std::array matrices{target, shipped - target, plain.sub_(target)};
  for (std::size_t part = 0; part < inputs_.size(); ++part) {
    if (!inputs_[part].defined()) continue;
    const auto energy = [&](const Tensor& matrix) {
      return product(inputs_[part], matrix.to(inputs_[part].dtype()).t())
          .square()
          .sum()
          .item<double>();
    };
    ExpertErrors& sums = part == 0 ? calibration : held_out;
    sums.output += energy(matrices[0]);
    sums.shipped += energy(matrices[1]);
    sums.plain += energy(matrices[2]);
  }
}

}  // namespace bitwright
