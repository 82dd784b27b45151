#include "target/gguf/metadata.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "family/tower.h"
#include "target/experts.h"
#include "target/gguf/pooling.h"
#include "target/gguf/rope.h"
#include "target/layer_pattern.h"

namespace bitwright::gguf {
namespace {

// For a graph with no sliding window. Within the narrowest one there is no difference.
std::int64_t faithful_context(const Architecture& model, Progress& progress) {
  std::int64_t context = model.context;
  for (const std::int64_t window : model.windows) {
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

// Spells a key of one graph.
struct Key {
  std::string_view graph;

  std::string operator()(std::string_view rest) const { return fmt::format("{}.{}", graph, rest); }
};

// One number if all layers agree, and otherwise a list.
void add_by_layer(Metadata& metadata, const std::string& key, int layers,
                  const std::function<std::int64_t(int)>& of_layer) {
  std::vector<std::int32_t> values(layers);
  for (int layer = 0; layer < layers; ++layer)
    values[layer] = static_cast<std::int32_t>(of_layer(layer));
  if (std::ranges::count(values, values.front()) == layers) {
    metadata.add_count(key, values.front());
  } else {
    metadata.add_list(key, values);
  }
}

void add_gemma(Metadata& metadata, Key key, const Architecture& model) {
  metadata.add_count(key("attention.sliding_window"), std::ranges::max(model.windows));
  metadata.add_real(key("final_logit_softcapping"), model.logits_cap);
  if (!model.full_heads) {
    metadata.add_count(key("attention.sliding_window_pattern"),
                       full_attention_period(model).value_or(0));
    return;
  }
  metadata.add_flags(key("attention.sliding_window_pattern"),
                     {model.windows.begin(), model.windows.end()});
  metadata.add_count(key("attention.key_length_swa"), model.head_dim);
  metadata.add_count(key("attention.value_length_swa"), model.head_dim);
  metadata.add_count(key("attention.shared_kv_layers"), model.sharing_layers);
  metadata.add_count(key("embedding_length_per_layer_input"), model.layer_input);
}

void add_delta(Metadata& metadata, Key key, const Architecture& model, Progress& progress) {
  if (model.mtp_layers > 0) {
    progress.warn(
        "the file keeps the multi-token-prediction layer, which llama.cpp drafts with; Ollama 0.24 "
        "cannot load such a file, so use --mtp strip for it");
  }
  const Delta& delta = model.delta;
  metadata.add_count(key("ssm.conv_kernel"), delta.taps);
  metadata.add_count(key("ssm.state_size"), delta.key_width);
  metadata.add_count(key("ssm.group_count"), delta.key_heads);
  metadata.add_count(key("ssm.time_step_rank"), delta.value_heads);
  metadata.add_count(key("ssm.inner_size"), delta.value_channels());
  metadata.add_count(key("full_attention_interval"), full_attention_period(model).value_or(0));
  if (model.experts.count == 0) return;
  metadata.add_count(key("expert_shared_feed_forward_length"), model.experts.shared_width);
}

// llama.cpp runs latent attention as one head of keys and values, which are the latent itself.
void add_heads(Metadata& metadata, Key key, const Architecture& model) {
  const Latent& latent = model.latent;
  const bool plain = latent.rank == 0;
  metadata.add_count(key("attention.head_count"), model.heads);
  const std::int64_t width = model.full_heads ? model.full_heads->width : model.head_dim;
  add_by_layer(metadata, key("attention.head_count_kv"), model.layers,
               [&](int layer) { return plain ? model.heads_in(layer).count : 1; });
  metadata.add_count(key("attention.key_length"), plain ? width : latent.rank + latent.rope_width);
  metadata.add_count(key("attention.value_length"), plain ? width : latent.rank);
  if (plain) return;
  metadata.add_count(key("attention.key_length_mla"), model.head_dim);
  metadata.add_count(key("attention.value_length_mla"), latent.value_width);
  metadata.add_count(key("attention.q_lora_rank"), latent.query_rank);
  metadata.add_count(key("attention.kv_lora_rank"), latent.rank);
}

void add_experts(Metadata& metadata, Key key, const Architecture& model) {
  const Experts& experts = model.experts;
  metadata.add_count(key("expert_count"), experts.count);
  metadata.add_count(key("expert_used_count"), experts.used);
  metadata.add_count(key("expert_feed_forward_length"), experts.width);
  if (model.latent.rank == 0) return;
  metadata.add_count(key("leading_dense_block_count"), leading_dense_layers(model));
  metadata.add_count(key("expert_shared_count"), experts.shared_width / experts.width);
  metadata.add_count(key("expert_gating_func"),
                     experts.scoring == Experts::Scoring::Sigmoid ? 2 : 1);
  metadata.add_real(key("expert_weights_scale"), experts.multiplier);
  metadata.add_flag(key("expert_weights_norm"), experts.normalize);
  if (experts.groups_used == experts.groups) return;  // llama.cpp aborts on a choice of all groups
  metadata.add_count(key("expert_group_count"), experts.groups);
  metadata.add_count(key("expert_group_used_count"), experts.groups_used);
}

void add_indexer(Metadata& metadata, Key key, const Architecture& model, Progress& progress) {
  const Indexer& indexer = model.indexer;
  metadata.add_count(key("attention.indexer.head_count"), indexer.heads);
  metadata.add_count(key("attention.indexer.key_length"), indexer.width);
  metadata.add_count(key("attention.indexer.top_k"), indexer.top_k);
  metadata.add_flags(key("attention.indexer.types"), std::vector(model.layers, true));
  if (indexer.top_k >= model.context) return;
  progress.warn(fmt::format(
      "llama.cpp b9222 ignores the sparse-attention indexer, so it follows the source only for the "
      "first {} tokens",
      indexer.top_k));
}

}  // namespace

Metadata model_metadata(const Graph& graph, const Source& source, std::string_view name,
                        Progress& progress) {
  const Architecture& model = source.architecture();
  const Key key{graph.name};
  Metadata metadata;
  metadata.add_text("general.architecture", graph.name);
  metadata.add_text("general.type", "model");
  if (!name.empty()) metadata.add_text("general.name", name);
  metadata.add_count("general.quantization_version", 2);
  metadata.add_count(key("block_count"), model.layers + model.mtp_layers);
  if (model.mtp_layers > 0) metadata.add_count(key("nextn_predict_layers"), model.mtp_layers);
  metadata.add_count(key("context_length"),
                     graph.gemma ? model.context : faithful_context(model, progress));
  metadata.add_count(key("vocab_size"), model.vocabulary);
  metadata.add_count(key("embedding_length"), model.hidden);
  add_by_layer(metadata, key("feed_forward_length"), model.layers,
               [&](int layer) { return model.dense_width(layer); });
  add_heads(metadata, key, model);
  metadata.add_real(key("attention.layer_norm_rms_epsilon"), model.norm_epsilon);
  if (graph.multipliers) {
    metadata.add_real(key("attention.scale"), model.attention_scale);
    metadata.add_real(key("embedding_scale"), model.embedding_multiplier);
    metadata.add_real(key("residual_scale"), model.residual_multiplier);
    metadata.add_real(key("logit_scale"), model.logits_divisor);
  }
  if (model.experts.count > 0) add_experts(metadata, key, model);
  if (graph.indexer) add_indexer(metadata, key, model, progress);
  if (graph.gemma) add_gemma(metadata, key, model);
  if (model.delta.key_heads > 0) add_delta(metadata, key, model, progress);
  if (model.rope.query_growth != 0)
    metadata.add_real(key("attention.temperature_scale"), model.rope.query_growth);
  if (graph.name == "qwen3vl") {
    metadata.add_count(key("n_deepstack_layers"),
                       std::ssize(read_tower_sizes(source).tapped_layers));
  }
  add_rope(metadata, graph.name, model);
  if (model.rope.dynamic_factor != 0) {
    progress.warn(fmt::format(
        "llama.cpp has no dynamic rope, so it follows the source only for the first {} tokens",
        model.context));
  }
  add_pooling(metadata, graph, source, progress);
  return metadata;
}

}  // namespace bitwright::gguf
