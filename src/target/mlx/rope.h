#pragma once

#include <nlohmann/json_fwd.hpp>

#include "family/architecture.h"

namespace bitwright {

/// `rope_scaling`, as both mlx-lm and transformers read it; null if there is none.
nlohmann::json mlx_rope_scaling(const Rope& rope);

/// `rope_parameters`: the same with the base, the share that turns and a picture's sections.
nlohmann::json mlx_rope_parameters(const Rope& rope);

}  // namespace bitwright
