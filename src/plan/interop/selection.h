#pragma once

// The selection schema: BF16 or FP8 for each fused group of linear layers, with the FP8 score.

#include <nlohmann/json_fwd.hpp>

#include "plan/costs.h"

namespace bitwright {

class JsonPlace;

CostTable read_selection(const JsonPlace& root);

/// Refuses a plan that is not a measured choice between a 16-bit float and one FP8 type.
nlohmann::json selection_document(const CostTable& table, const Choice& choice,
                                  std::string_view solver, std::optional<double> target_bits);

}  // namespace bitwright
