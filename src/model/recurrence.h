#pragma once

#include "model/torch.h"

// What recurrent mixers are made of. All is float32, with a gradient.

namespace bitwright {

/// Positions that a scan takes at once.
inline constexpr std::int64_t kScanChunk = 64;

/// A causal convolution of each channel of x [sequences, positions, channels]. The last of a
/// channel's `taps` is the present, and the others lie `spacing` apart.
Tensor convolve(const Tensor& x, const Tensor& taps, std::int64_t spacing = 1);

/// The gated delta rule. Each head has a state S [key, value], and at each position
///
///     S = exp(log_decay) S;   S += k (beta (v - S^T k))^T;   output = S^T q.
///
/// q, k and v are [heads, positions, width], and the other two [heads, positions].
Tensor gated_delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& beta,
                        const Tensor& log_decay);

/// Linear attention with a decay. Each head has a state S [key, value], and at each position
///
///     S = exp(log_decay) S + k v^T;   output = S^T q.
///
/// v is [groups, heads, positions, width]. The heads of a group share q and k, which have an axis
/// of length 1 for them, as `log_decay` has for the width.
Tensor decaying_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                          const Tensor& log_decay);

}  // namespace bitwright
