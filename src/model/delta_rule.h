#pragma once

#include "model/loaded_branch.h"

namespace bitwright {

Branch delta_branch(int layer);

/// The gated delta rule in float32, with a gradient. Each head has a state S [key, value], and at
/// each position
///
///     S = exp(log_decay) S;   S += k (beta (v - S^T k))^T;   output = S^T q.
///
/// q, k and v are [heads, positions, width], and the other two [heads, positions].
Tensor gated_delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& beta,
                        const Tensor& log_decay);

/// The input of DeltaOutput, as LoadedBranch::mixed.
Tensor delta_mixed(const LoadedBranch& loaded, const Tensor& x, std::int64_t length, Tap& tap);

}  // namespace bitwright
