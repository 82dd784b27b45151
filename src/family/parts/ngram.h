#pragma once

// Qwen4's n-gram memory.

#include "family/parts/decoder.h"

namespace bitwright {

/// Gives a memory to the layers that `ple_layer_ids` names, with the tensors that go with it.
void add_ngram_memories(const Config& config, Blueprint& blueprint);

}  // namespace bitwright
