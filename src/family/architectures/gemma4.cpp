#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "family/experts.h"
#include "family/gemma_decoder.h"

namespace bitwright {
namespace {

// transformers saves an entry for each layer that differs; published configs have two keys.
Heads read_heads_of(const Config& config, const Architecture& model, int layer) {
  Heads heads{model.kv_heads, model.head_dim};
  if (!config.mentions("per_layer_config")) {
    if (model.windows[layer] > 0) return heads;
    const bool own_count = config.flag("attention_k_eq_v").value_or(false);
    if (own_count) heads.count = config.count("num_global_key_value_heads").value_or(heads.count);
    return {heads.count, config.count("global_head_dim").value_or(512)};
  }
  const auto all = config.object("per_layer_config");
  if (!all) return heads;
  for (const auto& entry : all->json().items()) {
    const auto own = all->object(entry.key());
    if (!own || entry.key() != fmt::format("{:0{}}", layer, entry.key().size())) continue;
    const auto count = own->count("num_key_value_heads");
    const auto width = own->count("head_dim");
    if (own->json().size() > (count ? 1U : 0U) + (width ? 1U : 0U)) {
      own->reject("only head_dim and num_key_value_heads may differ by layer");
    }
    heads = {count.value_or(heads.count), width.value_or(heads.width)};
  }
  return heads;
}

void read_full_heads(const Config& config, Architecture& model) {
  const Heads full = read_heads_of(config, model, model.layers - 1);
  if (model.heads % full.count != 0 || full.width % 2 != 0) {
    config.reject(fmt::format("full attention cannot have {} key heads of width {} for {} heads",
                              full.count, full.width, model.heads));
  }
  model.full_heads = full;
  for (int layer = 0; layer < model.layers; ++layer) {
    if (read_heads_of(config, model, layer) == model.heads_in(layer)) continue;
    config.reject("per_layer_config must give all layers of one type the same heads");
  }
}

void read_sharing(const Config& config, Architecture& model) {
  const std::int64_t sharing = config.count("num_kv_shared_layers", 0).value_or(0);
  model.sharing_layers = static_cast<int>(std::min<std::int64_t>(sharing, model.layers));
  model.wide_sharing_mlp = config.flag("use_double_wide_mlp").value_or(false);
  for (int layer = 0; layer < model.layers; ++layer) {
    if (model.cache_owner(layer) >= 0) continue;
    config.reject(fmt::format("num_kv_shared_layers leaves layer {} no keys to attend to", layer));
  }
}

Experts read_routing(const Config& config, int layers) {
  const auto width = config.count("moe_intermediate_size");
  const auto used = config.count("top_k_experts");
  if (!width || !used)
    config.reject("enable_moe_block needs moe_intermediate_size and top_k_experts");
  Experts experts = read_experts(config, layers, *width, {.count = 128, .used = *used});
  experts.beside_mlp = true;
  return experts;
}

Modules layer_modules(const Config& config, const Architecture& model, int layer) {
  // Where keys equal values, the values are Key's output before its norm.
  const bool keys_as_values =
      model.windows[layer] == 0 && config.flag("attention_k_eq_v").value_or(false);
  Modules common = gemma_modules(config);
  std::erase_if(common, [&](const Module& module) {
    const Kind kind = module.kinds.front();
    if (kind == Kind::Value && keys_as_values) return true;
    return model.shares_cache(layer) &&
           (kind == Kind::Key || kind == Kind::Value || kind == Kind::KeyNorm);
  });
  common.push_back({"layer_scalar", {Kind::LayerScale}});
  const Modules experts{{"pre_feedforward_layernorm_2", {Kind::ExpertNorm}},
                        {"router.scale", {Kind::RouterNorm}},
                        {"router.per_expert_scale", {Kind::ExpertScales}},
                        {"post_feedforward_layernorm_1", {Kind::DensePostNorm}},
                        {"post_feedforward_layernorm_2", {Kind::ExpertPostNorm}}};
  const Modules own_input{{"per_layer_input_gate", {Kind::LayerGate}},
                          {"per_layer_projection", {Kind::LayerOutput}},
                          {"post_per_layer_input_norm", {Kind::LayerPostNorm}}};
  return joined({common, model.experts.count > 0 ? experts : Modules{},
                 model.layer_input > 0 ? own_input : Modules{}});
}

}  // namespace

// Gemma with wider heads in full attention. Small ones share caches and give each layer an input of
// its own; a large one has experts beside its MLPs.
Blueprint gemma4_blueprint(const Config& config) {
  Architecture model = read_gemma_decoder(
      config, {.vocabulary = 262144, .layers = 30, .window = 512, .full_rope_share = 0.25});
  model.windows.back() = 0;  // transformers forces this
  model.attention_scale = 1;
  model.normed_values = true;
  read_full_heads(config, model);
  read_sharing(config, model);
  model.layer_input = config.count_or_none("hidden_size_per_layer_input", 256);
  if (model.layer_input > 0 &&
      config.count("vocab_size_per_layer_input").value_or(262144) != model.vocabulary) {
    config.reject("a vocab_size_per_layer_input other than vocab_size is not supported");
  }
  if (config.flag("enable_moe_block").value_or(false)) {
    model.experts = read_routing(config, model.layers);
  }
  Blueprint blueprint =
      layered_decoder(model, [&](int layer) { return layer_modules(config, model, layer); });
  if (model.layer_input > 0) {
    blueprint.outside_layers = {{"embed_tokens_per_layer", {Kind::LayerEmbedding}},
                                {"per_layer_model_projection", {Kind::LayerInputProjection}},
                                {"per_layer_projection_norm", {Kind::LayerInputNorm}}};
  }
  blueprint.expert_layouts = {{.router = "router.proj.weight",
                               .gate = "experts.gate_up_proj",
                               .down = "experts.down_proj"}};
  for (int layer = model.layers - model.sharing_layers; layer < model.layers; ++layer) {
    for (const char* part : {"k_", "v_"}) {
      blueprint.unused.push_back(fmt::format("layers.{}.self_attn.{}", layer, part));
    }
  }
  return blueprint;
}

}  // namespace bitwright
