#pragma once

#include "model/torch.h"

namespace bitwright {

/// The lower triangular L for which A = L^T L: Cholesky's method from the last row up. Takes over
/// A's memory. Undefined if A is not positive definite.
Tensor lower_factor(Tensor a);

/// Overwrites B with B L^-1, or with B L^-T, for a lower triangular L.
void solve_in_place(const Tensor& b, const Tensor& lower, bool transposed);

}  // namespace bitwright
