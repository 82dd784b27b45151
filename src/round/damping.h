#pragma once

#include "model/torch.h"

namespace bitwright {

/// What to add to each diagonal entry of H, whose mean one is 1, if it is a sum over so many
/// tokens.
Tensor input_damping(const Tensor& hessian, double tokens);

/// What a diagonal entry of G gains: a share of itself, and a share of the mean one.
struct OutputDamping {
  double own = 0;
  double mean = 0;
};

OutputDamping output_damping(std::int64_t rows, double tokens);

}  // namespace bitwright
