#pragma once

// The parts of the report's page that have a row for each layer.

#include <string>

#include "report/record.h"

namespace bitwright {

/// Two tables of layers by roles: the types, and the damage done.
std::string layer_maps(const Record& record);

/// How many calibration tokens each expert saw.
std::string expert_coverage(const std::vector<ExpertLayer>& layers);

}  // namespace bitwright
