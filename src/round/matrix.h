#pragma once

#include "codec/encode.h"
#include "round/round_model.h"

namespace bitwright {

/// encode(), with the tensor's name in a refusal.
Quantized encode_matrix(const Source& source, Role role, const Codec& codec,
                        std::span<const float> weights, const EncodeOptions& options);

/// The matrices that share a global scale with `role`, itself included.
std::vector<Role> scale_sharers(const RoundingPlan& plan, Role role);

WeightError weight_error(std::span<const float> source, std::span<const float> decoded);

WeightError& operator+=(WeightError& sum, const WeightError& more);

}  // namespace bitwright
