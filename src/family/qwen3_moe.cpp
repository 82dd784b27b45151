#include "family/parts/qwen.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 151936,
                                             .intermediate = 6144,
                                             .context = 32768,
                                             .kv_heads = 4,
                                             .hidden = 2048,
                                             .layers = 24});
  // Unlike in the dense Qwen families, every layer slides if one does.
  if (config.flag("use_sliding_window").value_or(false))
    model.attention.window = config.count_or_none("sliding_window", 4096);
  model.experts = read_experts(config, config.count("moe_intermediate_size").value_or(768),
                               {.count = 128, .used = 8});
  model.experts.normalize = config.flag("norm_topk_prob").value_or(false);
  return qwen3_moe_decoder(config, model);
}

void configure(mlx::Draft& draft) { set_decoder(draft, {.scaled_rope = false}); }

constexpr Formats kFormats{.tokenizer = kQwen3Tokenizer,
                           .gguf = qwen3_graphs,
                           .mlx = {configure},
                           .spell_out = spell_out_qwen_experts};

}  // namespace

extern constexpr Family kQwen3Moe{"Qwen3 MoE", "qwen3_moe", read, nullptr, &kFormats};

}  // namespace bitwright
