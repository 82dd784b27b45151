#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "target/folder_model.h"
#include "target/target.h"

namespace bitwright {

/// compressed-tensors, within the limits of vLLM or of transformers.
std::unique_ptr<Target> make_compressed_target(const Source& source, const TargetOptions& options,
                                               Progress& progress);

/// The quantized modules of a folder by any tool, given the "quantization_config" of its config.
PackedModules read_compressed_modules(const Checkpoint& checkpoint, const nlohmann::json& settings);

}  // namespace bitwright
