#pragma once

// What the Qwen families share.

#include "family/parts/experts.h"
#include "family/parts/llama.h"

namespace bitwright {

inline constexpr TokenizerRule kQwen2Tokenizer{"Qwen2Tokenizer", /*overrides=*/true};
inline constexpr TokenizerRule kQwen3Tokenizer{"Qwen2Tokenizer"};

/// The windows that `use_sliding_window` and `max_window_layers` govern.
std::vector<std::int64_t> read_qwen_windows(const Config& config, int layers,
                                            std::int64_t first_sliding = 28);

/// True for the layers with experts, by `decoder_sparse_step` and `mlp_only_layers`.
std::vector<bool> read_qwen_sparse_layers(const Config& config, int layers);

/// Qwen3's attention, with `model.experts` in the layers that the config gives them.
Blueprint qwen3_moe_decoder(const Config& config, Architecture model);

std::vector<gguf::Graph> qwen2_graphs(const Source& source);
void configure_qwen2(mlx::Draft& draft);

/// With experts or without.
gguf::Graph qwen3_graph(const Source& source);
std::vector<gguf::Graph> qwen3_graphs(const Source& source);

void spell_out_qwen_experts(const Architecture& model, Json& config);

}  // namespace bitwright
