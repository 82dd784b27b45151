#pragma once

#include "model/matmul.h"

namespace bitwright {

/// The lower triangular L for which A = L^T L: Cholesky's method from the last row up. Takes over
/// A's memory. Undefined if A is not positive definite. `bulk` is the precision of the products
/// between panels of 512 rows.
Tensor lower_factor(Tensor a, Precision bulk = Precision::Fine);

/// Overwrites B with B L^-1, or with B L^-T, for a lower triangular L.
void solve_in_place(const Tensor& b, const Tensor& lower, bool transposed);

}  // namespace bitwright
