#pragma once

#include <nlohmann/json_fwd.hpp>

#include "source/rope.h"

namespace bitwright::mlx {

/// `rope_scaling`, as both mlx-lm and transformers read it; null if there is none.
nlohmann::json rope_scaling(const Rope& rope);

/// `rope_parameters`: the same with the base, the share that turns and a picture's sections.
nlohmann::json rope_parameters(const Rope& rope);

}  // namespace bitwright::mlx
