#include "model/recurrence.h"

namespace bitwright {
namespace {

constexpr std::int64_t kChunk = 64;

// Decays below e^-60 count as that: smaller ones would make subnormal floats, which are slow.
constexpr double kLeastLogDecay = -60;

Tensor decayed(const Tensor& log_decay) { return log_decay.clamp(kLeastLogDecay, 0).exp(); }

// [heads, positions, ...] to [heads, chunks, kChunk, ...]. The padding changes no earlier output.
Tensor chunked(const Tensor& x) {
  std::vector<std::int64_t> padding = x.sizes().vec();
  padding[1] = (kChunk - x.size(1) % kChunk) % kChunk;
  return at::cat({x, at::zeros(padding, x.options())}, 1).unflatten(1, {-1, kChunk});
}

}  // namespace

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

}  // namespace bitwright
