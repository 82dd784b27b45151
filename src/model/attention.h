#pragma once

#include "model/torch.h"
#include "source/rope.h"

namespace bitwright {

/// Turns each head of x [sequences, positions, heads, width] by its position.
Tensor rotate(const Tensor& x, const Rope& rope);

/// Applies Rope::query_growth to queries of the same shape.
Tensor grow_queries(const Tensor& queries, const Rope& rope);

/// Causal attention with a gradient. Operands are [sequences, positions, heads, width]; queries may
/// have a multiple of the keys' heads. A position sees the last `window` ones, or all if that is 0.
/// `sinks`, if there are any, join each query head's softmax as scores that have no value.
Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values, double scale,
              std::int64_t window, const std::vector<double>& sinks = {});

}  // namespace bitwright
