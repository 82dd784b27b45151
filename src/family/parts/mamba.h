#pragma once

// What the families with Mamba-2 layers share.

#include "family/parts/experts.h"
#include "family/parts/llama.h"

namespace bitwright {

/// Refuses sizes that do not fit together, and a limit on the step, which no runtime but
/// transformers applies.
void check_mamba(const Config& config, const Mamba& mamba);

/// Inside the module `parent`.
Sublayer mamba_sublayer(const Mamba& mamba, std::string_view parent, bool convolution_bias);

/// Adds what a graph needs for Mamba layers.
void add_mamba(gguf::Graph& graph, const Source& source);
void add_mamba_keys(gguf::Keys& keys);

/// Refuses a model that lacks either Mamba or attention. Returns the first's sizes.
const Mamba& set_mamba(mlx::Draft& draft);

}  // namespace bitwright
