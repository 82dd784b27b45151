#pragma once

// What the Granite families share: Llama, with four multipliers.

#include "family/parts/experts.h"
#include "family/parts/llama.h"

namespace bitwright {

inline constexpr TokenizerRule kGraniteTokenizer{.overrides = true};

/// As published, and as transformers holds them in memory.
inline constexpr std::array kGraniteExperts{
    ExpertLayout{.router = "block_sparse_moe.router.layer.weight",
                 .gate = "block_sparse_moe.input_linear.weight",
                 .down = "block_sparse_moe.output_linear.weight"},
    ExpertLayout{.router = "block_sparse_moe.router.weight",
                 .gate = "block_sparse_moe.experts.gate_up_proj",
                 .down = "block_sparse_moe.experts.down_proj"}};

Architecture read_granite(const Config& config);

void describe_granite(gguf::Keys& keys);

/// With experts or without.
std::vector<gguf::Graph> granite_graphs(const Source& source);

void set_granite(mlx::Draft& draft, bool dynamic_rope);
void configure_granite(mlx::Draft& draft);

void spell_out_granite(const Architecture& model, Json& config);

}  // namespace bitwright
