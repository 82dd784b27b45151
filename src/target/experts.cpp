#include "target/experts.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"

namespace bitwright {
namespace {

constexpr auto kExpertNames = std::to_array<ExpertNames>({
    {.model_type = "granitemoe",
     .count_key = "num_local_experts",
     .block = "block_sparse_moe.",
     .router = "router.layer",
     .gate = "input_linear.weight",
     .up = "input_linear.weight",
     .down = "output_linear.weight",
     .stacked = true},
    {.model_type = "gemma4_text",
     .count_key = "num_experts",
     .block = "",
     .router = "router.proj",
     .gate = "experts.gate_up_proj",
     .up = "experts.gate_up_proj",
     .down = "experts.down_proj",
     .mlx_stack = "experts.switch_glu",
     .stacked = true},
    {.model_type = "mixtral",
     .count_key = "num_local_experts",
     .block = "block_sparse_moe.",
     .gate = "w1.weight",
     .up = "w3.weight",
     .down = "w2.weight"},
    {.model_type = "qwen3_5_moe_text", .count_key = "num_experts"},
    {.model_type = "qwen3_moe", .count_key = "num_experts"},
    {.model_type = "deepseek_v3", .count_key = "n_routed_experts"},
    {.model_type = "glm_moe_dsa", .count_key = "n_routed_experts"},
});

std::vector<int> dense_layers(const Architecture& model) {
  std::vector<int> layers;
  for (int layer = 0; layer < model.layers; ++layer) {
    if (!model.experts.replace_mlp(layer)) layers.push_back(layer);
  }
  return layers;
}

// vLLM matches a dense MLP's fused name only if mlp_only_layers has an entry.
void describe_qwen_experts(const Architecture& model, Json& config) {
  config.update({{"moe_intermediate_size", model.experts.width},
                 {"norm_topk_prob", model.experts.normalize},
                 {"decoder_sparse_step", 1},
                 {"mlp_only_layers", dense_layers(model)}});
}

// transformers reads none of the last three keys, so a config that it saved lacks them.
void describe_deepseek_experts(const Architecture& model, Json& config) {
  const Experts& experts = model.experts;
  config.update({{"moe_intermediate_size", experts.width},
                 {"n_shared_experts", experts.shared_width / experts.width},
                 {"norm_topk_prob", experts.normalize},
                 {"routed_scaling_factor", experts.multiplier},
                 {"n_group", experts.groups},
                 {"topk_group", experts.groups_used},
                 {"first_k_dense_replace", leading_dense_layers(model)},
                 {"moe_layer_freq", 1},
                 {"scoring_func", "sigmoid"},
                 {"topk_method", "noaux_tc"}});
}

}  // namespace

const ExpertNames& expert_names(const Architecture& model) {
  const auto found = std::ranges::find(kExpertNames, model.model_type, &ExpertNames::model_type);
  if (found == kExpertNames.end()) fail("the experts of {} have no names", model.model_type);
  return *found;
}

int leading_dense_layers(const Architecture& model) {
  int layer = 0;
  while (layer < model.layers && !model.experts.replace_mlp(layer)) ++layer;
  return layer;
}

std::optional<std::string> beyond_deepseek(const Architecture& model) {
  if (model.latent.rank == 0) return std::nullopt;
  if (!model.latent.interleaved) return "rope_interleave = false";
  if (std::ssize(dense_layers(model)) > leading_dense_layers(model)) {
    return "a dense layer after one with experts";
  }
  return std::nullopt;
}

void describe_experts(const Architecture& model, Json& config) {
  if (model.experts.count == 0) return;
  config[std::string(expert_names(model).count_key)] = model.experts.count;
  config["num_experts_per_tok"] = model.experts.used;
  if (model.model_type == "qwen3_moe") describe_qwen_experts(model, config);
  if (model.latent.rank > 0) describe_deepseek_experts(model, config);
  if (model.delta.key_heads > 0) {
    config.update({{"moe_intermediate_size", model.experts.width},
                   {"shared_expert_intermediate_size", model.experts.shared_width}});
  }
}

}  // namespace bitwright
