#pragma once

// What the LFM2 families share: a short convolution in most layers, and Qwen3's attention in the
// rest.

#include "family/parts/experts.h"
#include "family/parts/llama.h"

namespace bitwright {

Architecture read_lfm(const Config& config, std::int64_t hidden, std::int64_t intermediate);

/// With experts in all layers but the first `dense_layers`.
Blueprint lfm_decoder(const Config& config, const Architecture& model, std::int64_t dense_layers);

void describe_lfm(gguf::Keys& keys);
gguf::Graph lfm_graph(std::string_view name, const Architecture& model);

void configure_lfm(mlx::Draft& draft);

}  // namespace bitwright
