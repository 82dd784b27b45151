#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "target/folder_model.h"
#include "target/target.h"

namespace bitwright {

/// MLX affine, as mlx-lm or mlx-vlm loads it.
std::unique_ptr<Target> make_mlx_target(const Source& source, const TargetOptions& options,
                                        Progress& progress);

/// The quantized modules of a folder by any tool, given the "quantization" object of its config.
PackedModules read_mlx_modules(const Checkpoint& checkpoint, const nlohmann::json& settings);

}  // namespace bitwright
