#include "family/parts/experts.h"
#include "family/parts/llama.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.intermediate = 14336,
                                             .context = 131072,
                                             .kv_heads = 8,
                                             .norm_epsilon = 1e-5,
                                             .rope_theta = 1e6});
  model.attention.window = config.count("sliding_window").value_or(0);
  model.experts = read_experts(config, model.mlp.width);
  Blueprint blueprint = build_decoder(model, [&](int /*layer*/) {
    return Sublayers{attention_sublayer(model.attention), expert_sublayer(model.experts)};
  });
  blueprint.expert_layouts = {kNumberedExperts, kStackedExperts};
  return blueprint;
}

void configure(mlx::Draft& draft) { set_decoder(draft, {.head_dim = false, .scaled_rope = false}); }

void spell_out(const Architecture& model, Json& config) {
  spell_out_experts(model, config, "num_local_experts");
}

constexpr Formats kFormats{
    .tokenizer = kMistralTokenizer,
    .gguf = llama_graphs,
    .mlx = {.configure = configure, .experts = "block_sparse_moe.switch_mlp"},
    .spell_out = spell_out};

}  // namespace

extern constexpr Family kMixtral{"Mixtral", "mixtral", read, nullptr, &kFormats};

}  // namespace bitwright
