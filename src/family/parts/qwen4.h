#pragma once

// What the Qwen4 families share: Qwen3.5's mixers on several residual streams, with an indexer in
// each layer of attention.

#include "family/parts/delta.h"
#include "target/compressed/runtime_limits.h"

namespace bitwright {

/// What a family's config class in transformers assumes for an absent key.
struct Qwen4Defaults {
  bool experts = true;  ///< and an n-gram memory, in the layers that the config names
  std::int64_t index_heads = 4;
  std::int64_t index_width = 256;
};

Blueprint read_qwen4(const Config& config, const Qwen4Defaults& defaults);

/// For a model with experts.
std::vector<gguf::Graph> qwen4_graphs(const Source& source);

/// `alone` is the model_type under which mlx-vlm has the decoder by itself.
void set_qwen4(mlx::Draft& draft, std::string_view alone);
void place_qwen4(const Source& source, Role role, Place& place);

void spell_out_qwen4(const Architecture& model, Json& config);

}  // namespace bitwright
