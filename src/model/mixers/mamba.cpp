#include "model/loaded_branch.h"
#include "model/recurrence.h"

namespace bitwright {

// Linear attention with C as the query, B as the key and step x u as the value. The gate comes
// before the norm, which takes each group's channels by themselves.
Tensor Mamba::forward(const Pass& pass, std::size_t /*stage*/) const {
  const std::int64_t sequences = pass.x.size(0) / pass.length;
  const auto inputs = pass.project(Kind::MixerInput)
                          .to(at::kFloat)
                          .view({sequences, pass.length, -1})
                          .split({channels(), convolved(), heads}, 2);
  Tensor mixed = convolve(inputs[1], pass.get(Kind::Convolution));
  if (const Role bias = bias_of(pass.loaded.branch().role(Kind::Convolution));
      pass.loaded.has(bias))
    mixed = mixed + pass.loaded.get(bias);
  const auto parts = at::silu(mixed).split({channels(), groups * state, groups * state}, 2);

  // From [sequences, positions, groups x heads in each x ...] to [sequences x groups, heads in
  // each, positions, ...].
  const auto by_group = [&](const Tensor& y, std::int64_t each) {
    return y.reshape({sequences, pass.length, groups, each, -1})
        .permute({0, 2, 3, 1, 4})
        .flatten(0, 1);
  };
  const Tensor u = parts[0].unflatten(2, {heads, width});
  const Tensor step = at::softplus(inputs[2] + pass.get(Kind::Step));
  const Tensor out = decaying_attention(
      by_group(parts[2], 1), by_group(parts[1], 1), by_group(u * step.unsqueeze(3), heads / groups),
      by_group(-pass.get(Kind::Decay).exp() * step, heads / groups));
  const Tensor y = out.reshape({sequences, heads, pass.length, width}).transpose(1, 2) +
                   u * pass.get(Kind::Skip).unsqueeze(1);
  const Tensor gated = (y.flatten(2) * at::silu(inputs[0])).view({pass.x.size(0), groups, -1});
  return pass.model().normalize(gated, pass.get(Kind::MixerNorm).view({groups, -1})).flatten(1);
}

WorkingSet Mamba::work(std::int64_t hidden) const {
  // A state for each chunk, and a chunk's square for each token.
  const std::int64_t each_head =
      14 * width + 7 * kScanChunk + 2 * state + 3 * state * width / kScanChunk;
  return {.values = 3 * hidden, .floats = heads * each_head + 5 * convolved()};
}

}  // namespace bitwright
