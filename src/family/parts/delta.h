#pragma once

// What the Qwen families from Qwen3-Next on share: the delta rule in most layers, gated attention
// in the others, zero-centred norms and multi-token prediction.

#include "family/parts/qwen_vision.h"

namespace bitwright {

inline constexpr TokenizerRule kQwen35Tokenizer{"Qwen3_5Tokenizer", /*overrides=*/true};

/// Qwen3.5's sizes, but for the MLP's, the key heads, the hidden size, the layers and, if it is
/// given, the rope's share.
Architecture read_delta_decoder(const Config& config, DecoderDefaults defaults);

DeltaRule read_delta_rule(const Config& config);
Sublayer delta_sublayer(const DeltaRule& delta);

/// Softmax routing, and a shared expert behind a gate.
Experts read_gated_experts(const Config& config, ExpertDefaults defaults);
Sublayer gated_expert_sublayer(const Experts& experts);

/// `delta` or attention in each layer, and then what `mlp_of` gives.
Blueprint delta_decoder(const Config& config, const Architecture& model, const Sublayer& delta,
                        const std::function<Sublayer(int layer)>& mlp_of);

void describe_delta(gguf::Keys& keys);

/// As Qwen3.5's.
gguf::Graph delta_graph(std::string_view name, const Architecture& model);

/// The sizes of the delta rule.
void set_delta_rule(mlx::Draft& draft);

/// All of Qwen3.5's config. Its class is that of the vision model `wrapper`, with a tower or
/// without.
void set_qwen3_5(mlx::Draft& draft, std::string_view wrapper);

/// For a class whose norms are plain.
void uncentre(const Source& source, Role role, Place& place);

void spell_out_gated_experts(const Architecture& model, Json& config);

}  // namespace bitwright
