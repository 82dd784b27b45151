#include "target/gguf/metadata.h"

#include <fmt/format.h>

#include <algorithm>

#include "target/gguf/pooling.h"

namespace bitwright::gguf {
namespace {

// For a graph with no sliding window. Within the narrowest one there is no difference.
std::int64_t faithful_context(const Architecture& model, Progress& progress) {
  std::int64_t context = model.context;
  for (const std::int64_t window : model.windows()) {
    if (window > 0) context = std::min(context, window);
  }
  if (context < model.context) {
    progress.warn(fmt::format(
        "llama.cpp ignores this model's sliding window, so the file's context length is {}, not "
        "{}; with a longer context its output differs from the source's",
        context, model.context));
  }
  return context;
}

// llama.cpp runs latent attention as one head of keys and values, which are the latent itself.
void add_latent_heads(Keys& keys, const LatentAttention& latent) {
  keys.count("attention.head_count", latent.heads);
  keys.count("attention.head_count_kv", 1);
  keys.count("attention.key_length", latent.rank + latent.rope_width);
  keys.count("attention.value_length", latent.rank);
  keys.count("attention.key_length_mla", latent.key_width + latent.rope_width);
  keys.count("attention.value_length_mla", latent.value_width);
  keys.count("attention.q_lora_rank", latent.query_rank);
  keys.count("attention.kv_lora_rank", latent.rank);
}

void add_heads(Keys& keys) {
  const Architecture& model = keys.model;
  if (const auto* latent = model.find<LatentAttention>()) return add_latent_heads(keys, *latent);
  keys.by_layer("attention.head_count", [&](int layer) { return model.attention_in(layer).heads; });
  keys.by_layer("attention.head_count_kv", [&](int layer) {
    const bool marked = keys.graph.marks_attention && model.find<Attention>(layer) == nullptr;
    return marked ? 0 : model.attention_in(layer).kv_heads;
  });
  keys.count("attention.key_length", model.attention.width);
  keys.count("attention.value_length", model.attention.width);
}

void add_sizes(Keys& keys) {
  const Architecture& model = keys.model;
  keys.count("block_count", model.layers + model.mtp_layers);
  if (model.mtp_layers > 0) keys.count("nextn_predict_layers", model.mtp_layers);
  keys.count("context_length",
             keys.graph.windows ? model.context : faithful_context(model, keys.progress));
  keys.count("vocab_size", model.vocabulary);
  keys.count("embedding_length", model.hidden);
  keys.by_layer("feed_forward_length", [&](int layer) {
    if (keys.graph.feed_forward != nullptr) return keys.graph.feed_forward(model, layer);
    const Mlp* dense = model.find<Mlp>(layer);
    return (dense != nullptr ? *dense : model.mlp).width;
  });
  add_heads(keys);
  keys.real("attention.layer_norm_rms_epsilon", model.norm_epsilon);
}

}  // namespace

std::string Keys::name(std::string_view key) const { return fmt::format("{}.{}", graph.name, key); }

void Keys::by_layer(std::string_view key, const std::function<std::int64_t(int)>& value_in) {
  std::vector<std::int32_t> values(model.layers);
  for (int layer = 0; layer < model.layers; ++layer)
    values[layer] = static_cast<std::int32_t>(value_in(layer));
  if (std::ranges::count(values, values.front()) == model.layers) {
    count(key, values.front());
  } else {
    metadata.add_list(name(key), values);
  }
}

void add_experts(Keys& keys) {
  const Experts& experts = keys.model.experts;
  if (experts.count == 0) return;
  keys.count("expert_count", experts.count);
  keys.count("expert_used_count", experts.used);
  keys.count("expert_feed_forward_length", experts.each.width);
}

void add_routing(Keys& keys) {
  const Experts& experts = keys.model.experts;
  keys.count("leading_dense_block_count", keys.model.leading_dense_layers());
  keys.count("expert_shared_count", experts.shared_width / experts.each.width);
  keys.count("expert_gating_func", experts.scoring == Experts::Scoring::Sigmoid ? 2 : 1);
  keys.real("expert_weights_scale", experts.multiplier);
  keys.flag("expert_weights_norm", experts.normalize);
  if (experts.groups_used == experts.groups) return;  // llama.cpp aborts on a choice of all groups
  keys.count("expert_group_count", experts.groups);
  keys.count("expert_group_used_count", experts.groups_used);
}

Metadata model_metadata(const Graph& graph, const Source& source, std::string_view name,
                        Progress& progress) {
  Metadata metadata;
  metadata.add_text("general.architecture", graph.name);
  metadata.add_text("general.type", "model");
  if (!name.empty()) metadata.add_text("general.name", name);
  metadata.add_count("general.quantization_version", 2);
  Keys keys(metadata, graph, source, progress);
  add_sizes(keys);
  graph.describe(keys);
  if (keys.model.attention.rope.dynamic_factor != 0) {
    progress.warn(fmt::format(
        "llama.cpp has no dynamic rope, so it follows the source only for the first {} tokens",
        keys.model.context));
  }
  add_pooling(metadata, graph, source, progress);
  return metadata;
}

}  // namespace bitwright::gguf
