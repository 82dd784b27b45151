#pragma once

#include <nlohmann/json_fwd.hpp>

#include "family/source.h"

// The settings of the MLX classes that mix two types of layer.
namespace bitwright {

/// Windows and full attention, each with its own rope.
void set_gemma(const Source& source, nlohmann::json& config);

/// The delta rule and full attention.
void set_delta(const Source& source, nlohmann::json& config);

}  // namespace bitwright
