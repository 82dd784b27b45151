#pragma once

#include <nlohmann/json_fwd.hpp>

#include "target/folder_target.h"

namespace bitwright {

/// The "quantization_config" under which each linear layer matches exactly one entry, by its own
/// name and by vLLM's fused one. Null if nothing is quantized.
nlohmann::json quantization_config(const FolderTarget& target, const Assignment& assignment,
                                   bool fp8_cache);

/// The "input_activations" of a scheme; null for float inputs.
nlohmann::json input_arguments(InputKind inputs);

}  // namespace bitwright
