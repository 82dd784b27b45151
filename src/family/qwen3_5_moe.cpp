#include "family/parts/delta.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_delta_decoder(config, {.kv_heads = 2, .hidden = 2048, .layers = 40});
  model.experts = read_gated_experts(config, {.count = 256, .used = 8});
  model.mlp.width = model.experts.shared_width;
  return delta_decoder(config, model, delta_sublayer(read_delta_rule(config)),
                       [&](int /*layer*/) { return gated_expert_sublayer(model.experts); });
}

std::vector<gguf::Graph> graphs(const Source& source) {
  return {delta_graph("qwen35moe", source.architecture())};
}

void configure(mlx::Draft& draft) { set_qwen3_5(draft, "qwen3_5_moe"); }

constexpr Wrapper kWrapper =
    qwen_wrapper("qwen3_5_moe", "qwen3_5_moe_text", [] { return qwen_tower("qwen3_5_moe"); });

constexpr Formats kFormats{
    .tokenizer = kQwen35Tokenizer,
    .gguf = graphs,
    .mlx = {.configure = configure, .place = uncentre, .always_wrapped = true},
    .spell_out = spell_out_gated_experts,
    .alone = {"Qwen3_5MoeForCausalLM"},
    .tower = kQwenTower};

}  // namespace

extern constexpr Family kQwen35Moe{"Qwen3.5 and Qwen3.6 MoE", "qwen3_5_moe_text", read, &kWrapper,
                                   &kFormats};

}  // namespace bitwright
