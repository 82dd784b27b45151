#pragma once

// What the Qwen3.5 families share: the delta rule in most layers, gated attention in the others,
// zero-centred norms and multi-token prediction.

#include "family/decoder.h"

namespace bitwright {

Architecture read_delta_decoder(const Config& config, DecoderDefaults defaults);

/// The tensors of `model`, in which every layer ends with the modules of `mlp`.
Blueprint delta_decoder(const Config& config, const Architecture& model, const Modules& mlp);

}  // namespace bitwright
