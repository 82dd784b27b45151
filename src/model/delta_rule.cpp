#include "model/delta_rule.h"

#include <cmath>

namespace bitwright {
namespace {

constexpr std::int64_t kChunk = 64;
constexpr double kLengthEpsilon = 1e-6;

// Decays below e^-60 count as that: smaller ones would make subnormal floats, which are slow.
constexpr double kLeastLogDecay = -60;

Tensor decayed(const Tensor& log_decay) { return log_decay.clamp(kLeastLogDecay, 0).exp(); }

// [heads, positions, ...] to [heads, chunks, kChunk, ...]. The padding changes no earlier output.
Tensor chunked(const Tensor& x) {
  std::vector<std::int64_t> padding = x.sizes().vec();
  padding[1] = (kChunk - x.size(1) % kChunk) % kChunk;
  return at::cat({x, at::zeros(padding, x.options())}, 1).unflatten(1, {-1, kChunk});
}

// x is [sequences, positions, channels], and the last of each channel's taps is the present.
Tensor convolve(const Tensor& x, const Tensor& taps) {
  const std::int64_t count = taps.size(1);
  const Tensor by_tap = taps.t().contiguous();
  const Tensor padded = at::constant_pad_nd(x, {0, 0, count - 1, 0});
  Tensor sum = x * by_tap[count - 1];
  for (std::int64_t tap = 0; tap + 1 < count; ++tap) {
    sum = at::addcmul(sum, padded.narrow(1, tap, x.size(1)), by_tap[tap]);
  }
  return sum;
}

}  // namespace

Branch delta_branch(int layer) {
  Branch branch{.mixer = Mixer::Delta, .layer = layer};
  const auto role = [&](Kind kind) { return branch.role(kind); };
  branch.stages = {{.readers = {role(Kind::DeltaInput), role(Kind::DeltaGate),
                                role(Kind::DeltaBeta), role(Kind::DeltaAlpha)}},
                   {.readers = {role(Kind::DeltaOutput)}}};
  branch.norms = {role(Kind::DeltaConvolution), role(Kind::DeltaDecay), role(Kind::DeltaStep),
                  role(Kind::DeltaNorm)};
  return branch;
}

// Within a chunk that starts from the state S, let c be the decay so far and D[i, j] = c[i] / c[j]
// for j <= i. The rows U that are written into the state solve the unit triangular system
//
//     (I + beta (K K^T . D) below the diagonal) U = beta (V - c K S),
//
// which is linear in S. So all chunks are solved at once, and only S passes from one to the next.
Tensor gated_delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& beta,
                        const Tensor& log_decay) {
  const Tensor queries = chunked(q);
  const Tensor keys = chunked(k);
  const Tensor betas = chunked(beta).unsqueeze(3);
  const Tensor log_c = chunked(log_decay).cumsum(2).unsqueeze(3);
  const Tensor c = decayed(log_c);
  const Tensor d = decayed(log_c - log_c.mT()).tril();
  const Tensor inverse = at::linalg_solve_triangular(
      (keys.matmul(keys.mT()) * d * betas).tril(-1), at::eye(kChunk, q.options()),
      /*upper=*/false, /*left=*/true, /*unitriangular=*/true);
  const Tensor to_end = decayed(log_c.narrow(2, kChunk - 1, 1) - log_c);

  const auto fresh = inverse.matmul(chunked(v) * betas).unbind(1);
  const auto recalled = inverse.matmul(keys * (betas * c)).unbind(1);
  const auto within = (queries.matmul(keys.mT()) * d).unbind(1);
  const auto asking = (queries * c).unbind(1);
  const auto lasting = (keys * to_end).unbind(1);
  const auto whole_decay = c.narrow(2, kChunk - 1, 1).unbind(1);
  Tensor state = at::zeros({q.size(0), k.size(2), v.size(2)}, q.options());
  std::vector<Tensor> outputs;
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    const Tensor written = fresh[i] - recalled[i].bmm(state);
    outputs.push_back(asking[i].bmm(state) + within[i].bmm(written));
    state = state * whole_decay[i] + lasting[i].mT().bmm(written);
  }
  return at::cat(outputs, 1).narrow(1, 0, q.size(1));
}

Tensor delta_mixed(const LoadedBranch& loaded, const Tensor& x, std::int64_t length, Tap& tap) {
  const Model& model = loaded.model();
  const Delta& sizes = model.architecture.delta;
  const std::int64_t sequences = x.size(0) / length;
  const auto get = [&](Kind kind) { return loaded.get(loaded.branch().role(kind)); };
  const auto project = [&](Kind kind) {
    return loaded.project(loaded.branch().role(kind), x, tap)
        .to(at::kFloat)
        .view({sequences, length, -1});
  };
  // From [sequences, positions, heads, ...] to [sequences x heads, positions, ...].
  const auto by_head = [](const Tensor& y) { return y.transpose(1, 2).flatten(0, 1); };
  const auto for_value_heads = [&](const Tensor& channels) {
    const Tensor y = channels.unflatten(2, {sizes.key_heads, -1});
    const Tensor unit = y * (y.square().sum(3, true) + kLengthEpsilon).rsqrt();
    const std::int64_t copies = sizes.value_heads / sizes.key_heads;
    return by_head(model.weights.tiles_value_heads() ? unit.repeat({1, 1, copies, 1})
                                                     : unit.repeat_interleave(copies, 2));
  };

  const auto parts =
      at::silu(convolve(project(Kind::DeltaInput), get(Kind::DeltaConvolution)))
          .split({sizes.key_channels(), sizes.key_channels(), sizes.value_channels()}, 2);
  const Tensor log_decay =
      -get(Kind::DeltaDecay).exp() * at::softplus(project(Kind::DeltaAlpha) + get(Kind::DeltaStep));
  const Tensor out = gated_delta_rule(
      for_value_heads(parts[0]) / std::sqrt(sizes.key_width), for_value_heads(parts[1]),
      by_head(parts[2].unflatten(2, {sizes.value_heads, -1})),
      by_head(project(Kind::DeltaBeta).sigmoid()), by_head(log_decay));
  const Tensor normed =
      model.normalize(out.unflatten(0, {sequences, -1}).transpose(1, 2), get(Kind::DeltaNorm));
  return (normed.flatten(2) * at::silu(project(Kind::DeltaGate)))
      .to(model.type)
      .reshape({x.size(0), -1});
}

}  // namespace bitwright
