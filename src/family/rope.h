#pragma once

#include "family/architecture.h"
#include "family/config.h"

namespace bitwright {

/// Reads `rope_theta` with `rope_scaling`, or `rope_parameters`, in transformers' order of
/// precedence. `context` is the model's, and stands in for an original context that is not given.
Rope read_rope(const Config& config, std::int64_t context, double default_theta);

/// YaRN's magnitude correction, 1 + 0.1 x weight x ln(factor).
double yarn_gain(double factor, double weight);

}  // namespace bitwright
