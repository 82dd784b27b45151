// On text, this is Qwen3's mixture.

#include "family/parts/qwen_vision.h"
#include "family/parts/rope.h"
#include "target/compressed/runtime_limits.h"
#include "target/mlx/rope.h"
#include "target/names.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 151936,
                                             .intermediate = 5632,
                                             .context = 128000,
                                             .kv_heads = 16,
                                             .hidden = 2048,
                                             .layers = 24,
                                             .heads = 16,
                                             .rope_theta = 500000});
  model.attention.rope.sections = read_rope_sections(config, {24, 20, 20});
  model.experts = read_experts(config, config.count("moe_intermediate_size").value_or(1408),
                               {.count = 60, .used = 4});
  Blueprint blueprint = qwen3_moe_decoder(config, model);
  ExpertLayout published = kStackedExperts;
  published.input_major = true;
  blueprint.expert_layouts = {published, kListedExperts};
  return blueprint;
}

// mlx-lm's class for the vision model fails without a head.
void configure(mlx::Draft& draft) {
  set_decoder(draft, {.scaled_rope = false});
  if (draft.source.tower().empty()) return;
  mlx::require(!draft.model.tied, "its qwen3_vl_moe class cannot tie the head to the embedding");
  draft.config["rope_scaling"] = mlx::rope_parameters(draft.model.attention.rope);
}

void serve(Serving& serving) {
  const ExpertLayout layout = written_layout(serving.source);
  if (layout.is_stacked() && !layout.input_major)
    serving.leave_to_transformers("square stacks of experts as transformers reads them");
}

void become_qwen3_moe(const Architecture& model, Json& config) {
  drop_picture_positions(model, config);
  config.update({{"hidden_size", model.hidden}, {"num_attention_heads", model.attention.heads}});
}

constexpr Wrapper kWrapper = qwen_wrapper("qwen3_vl_moe", "qwen3_vl_moe_text",
                                          [] { return qwen_tower("qwen3_vl_moe", {8, 16, 24}); });

constexpr Formats kFormats{
    .tokenizer = kQwen3Tokenizer,
    .gguf = qwen3_vl_graphs,
    .mlx = {configure},
    .serve = serve,
    .spell_out = spell_out_qwen_experts,
    .alone = {"Qwen3MoeForCausalLM", "qwen3_moe", become_qwen3_moe, /*expert_layout=*/1},
    .tower = kQwenTower};

}  // namespace

extern constexpr Family kQwen3VlMoe{"Qwen3-VL MoE", "qwen3_vl_moe_text", read, &kWrapper,
                                    &kFormats};

}  // namespace bitwright
