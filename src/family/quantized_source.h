#pragma once

#include "checkpoint/safetensors.h"
#include "family/config.h"

namespace bitwright {

/// Refuses, by its method's name, a source whose config says that it is quantized already.
void check_unquantized(const Config& config);

/// The same for one whose tensors show it.
void check_unquantized(const Checkpoint& checkpoint);

}  // namespace bitwright
