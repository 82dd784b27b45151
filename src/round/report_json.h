#pragma once

#include "family/role_json.h"
#include "round/round_model.h"

// For savepoints.
namespace bitwright {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WeightError, source, decoded, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExpertErrors, output, shipped, plain)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExpertText, gate_up, down)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExpertLayerReport, tokens, calibration, held_out)

}  // namespace bitwright
