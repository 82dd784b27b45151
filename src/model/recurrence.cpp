#include "model/recurrence.h"

namespace bitwright {
namespace {

// Decays below e^-60 count as that: smaller ones would make subnormal floats, which are slow.
constexpr double kLeastLogDecay = -60;

Tensor decayed(const Tensor& log_decay) { return log_decay.clamp(kLeastLogDecay, 0).exp(); }

// [heads, positions, ...] to [heads, chunks, kScanChunk, ...]. The padding changes no earlier
// output.
Tensor chunked(const Tensor& x) {
  std::vector<std::int64_t> padding = x.sizes().vec();
  padding[1] = (kScanChunk - x.size(1) % kScanChunk) % kScanChunk;
  return at::cat({x, at::zeros(padding, x.options())}, 1).unflatten(1, {-1, kScanChunk});
}

}  // namespace

Tensor convolve(const Tensor& x, const Tensor& taps, std::int64_t spacing) {
  const std::int64_t count = taps.size(1);
  const Tensor by_tap = taps.t().contiguous();
  const Tensor padded = at::constant_pad_nd(x, {0, 0, (count - 1) * spacing, 0});
  Tensor sum = x * by_tap[count - 1];
  for (std::int64_t tap = 0; tap + 1 < count; ++tap) {
    sum = at::addcmul(sum, padded.narrow(1, tap * spacing, x.size(1)), by_tap[tap]);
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
      (keys.matmul(keys.mT()) * d * betas).tril(-1), at::eye(kScanChunk, q.options()),
      /*upper=*/false, /*left=*/true, /*unitriangular=*/true);
  const Tensor to_end = decayed(log_c.narrow(2, kScanChunk - 1, 1) - log_c);

  const auto fresh = inverse.matmul(chunked(v) * betas).unbind(1);
  const auto recalled = inverse.matmul(keys * (betas * c)).unbind(1);
  const auto within = (queries.matmul(keys.mT()) * d).unbind(1);
  const auto asking = (queries * c).unbind(1);
  const auto lasting = (keys * to_end).unbind(1);
  const auto whole_decay = c.narrow(2, kScanChunk - 1, 1).unbind(1);
  Tensor state = at::zeros({q.size(0), k.size(2), v.size(2)}, q.options());
  std::vector<Tensor> outputs;
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    const Tensor written = fresh[i] - recalled[i].bmm(state);
    outputs.push_back(asking[i].bmm(state) + within[i].bmm(written));
    state = state * whole_decay[i] + lasting[i].mT().bmm(written);
  }
  return at::cat(outputs, 1).narrow(1, 0, q.size(1));
}

Tensor decaying_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                          const Tensor& log_decay) {
  const auto in_chunks = [](const Tensor& x) {
    return chunked(x.flatten(0, 1)).unflatten(0, {x.size(0), -1}).unbind(2);
  };
  const auto queries = in_chunks(q);
  const auto keys = in_chunks(k);
  const auto values = in_chunks(v);
  const auto log_decays = in_chunks(log_decay);
  Tensor state = at::zeros({v.size(0), v.size(1), k.size(3), v.size(3)}, v.options());
  std::vector<Tensor> outputs;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Tensor log_c = log_decays[i].cumsum(2);  // the decay since the chunk's start
    const Tensor log_whole = log_c.narrow(2, kScanChunk - 1, 1);
    const Tensor within = queries[i].matmul(keys[i].mT()).tril() * decayed(log_c - log_c.mT());
    outputs.push_back(within.matmul(values[i]) + queries[i].matmul(state) * decayed(log_c));
    state =
        state * decayed(log_whole) + keys[i].mT().matmul(values[i] * decayed(log_whole - log_c));
  }
  return at::cat(outputs, 2).narrow(2, 0, v.size(2));
}

}  // namespace bitwright
