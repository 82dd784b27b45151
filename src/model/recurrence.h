#pragma once

#include "model/torch.h"

// What recurrent mixers are made of. All is float32, with a gradient.

namespace bitwright {

/// A causal convolution of each channel of x [sequences, positions, channels]. The last of a
/// channel's `taps` is the present.
Tensor convolve(const Tensor& x, const Tensor& taps);

/// The gated delta rule. Each head has a state S [key, value], and at each position
///
///     S = exp(log_decay) S;   S += k (beta (v - S^T k))^T;   output = S^T q.
///
/// q, k and v are [heads, positions, width], and the other two [heads, positions].
Tensor gated_delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& beta,
                        const Tensor& log_decay);

}  // namespace bitwright
