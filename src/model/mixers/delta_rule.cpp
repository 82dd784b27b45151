#include <cmath>

#include "model/loaded_branch.h"
#include "model/recurrence.h"

namespace bitwright {

Tensor DeltaRule::forward(const Pass& pass, std::size_t /*stage*/) const {
  constexpr double kLengthEpsilon = 1e-6;
  const Model& model = pass.model();
  const std::int64_t sequences = pass.x.size(0) / pass.length;
  const auto project = [&](Kind kind) {
    return pass.project(kind).to(at::kFloat).view({sequences, pass.length, -1});
  };
  // From [sequences, positions, heads, ...] to [sequences x heads, positions, ...].
  const auto by_head = [](const Tensor& y) { return y.transpose(1, 2).flatten(0, 1); };
  const auto for_value_heads = [&](const Tensor& channels) {
    const Tensor y = channels.unflatten(2, {key_heads, -1});
    const Tensor unit = y * (y.square().sum(3, true) + kLengthEpsilon).rsqrt();
    const std::int64_t copies = value_heads / key_heads;
    return by_head(model.weights.tiles_value_heads() ? unit.repeat({1, 1, copies, 1})
                                                     : unit.repeat_interleave(copies, 2));
  };

  const auto parts = at::silu(convolve(project(Kind::DeltaInput), pass.get(Kind::Convolution)))
                         .split({key_channels(), key_channels(), value_channels()}, 2);
  const Tensor log_decay =
      -pass.get(Kind::Decay).exp() * at::softplus(project(Kind::DeltaAlpha) + pass.get(Kind::Step));
  const Tensor out =
      gated_delta_rule(for_value_heads(parts[0]) / std::sqrt(key_width), for_value_heads(parts[1]),
                       by_head(parts[2].unflatten(2, {value_heads, -1})),
                       by_head(project(Kind::DeltaBeta).sigmoid()), by_head(log_decay));
  const Tensor normed =
      model.normalize(out.unflatten(0, {sequences, -1}).transpose(1, 2), pass.get(Kind::MixerNorm));
  const Tensor gate = project(Kind::DeltaGate);
  return (normed.flatten(2) * (sigmoid_gate ? gate.sigmoid() : at::silu(gate)))
      .to(model.type)
      .reshape({pass.x.size(0), -1});
}

WorkingSet DeltaRule::work(std::int64_t hidden) const {
  // A state for each chunk, and a chunk's square for each token.
  const std::int64_t each_head = 12 * key_width + 12 * value_width + 10 * kScanChunk +
                                 2 * key_width * value_width / kScanChunk;
  return {.values = 3 * hidden, .floats = value_heads * each_head + 5 * convolved()};
}

}  // namespace bitwright
