#pragma once

#include "round/round_model.h"
#include "source/role_json.h"

// For savepoints.
namespace bitwright {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WeightError, source, decoded, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExpertErrors, output, shipped, plain)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExpertText, gate_up, down)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExpertLayerReport, tokens, calibration, held_out)

}  // namespace bitwright
