#pragma once

#include <nlohmann/json_fwd.hpp>

#include "target/mlx/config.h"
#include "target/names.h"

// How the classes of mlx-lm and mlx-vlm hold a decoder inside a vision model.
namespace bitwright {

/// mlx_places, within whatever wraps them.
Places decoder_places(const Source& source, MlxRuntime runtime);

/// All of config.json, given the result of mlx_config. Refuses what `runtime` would run wrongly.
nlohmann::json with_tower(const Source& source, MlxRuntime runtime, const nlohmann::json& decoder);

}  // namespace bitwright
