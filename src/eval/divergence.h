#pragma once

#include "eval/evaluate.h"
#include "model/torch.h"

// From logits to a Divergence, by way of a float64 table on the CPU with a row for each position.
namespace bitwright {

inline constexpr std::int64_t kPositionFigures = 5;

/// Fills `table` from the source's logits p, a candidate's q, and the token that comes `next`.
void compare_positions(const Tensor& p, const Tensor& q, const Tensor& next, const Tensor& table);

Divergence summarize(const Tensor& table, const Windows& windows);

}  // namespace bitwright
