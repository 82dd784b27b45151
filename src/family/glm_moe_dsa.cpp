// DeepSeek-V3 with sparse attention, whose indexers layers may share.

#include <algorithm>

#include "family/parts/latent.h"
#include "target/mlx/rope.h"

namespace bitwright {
namespace {

// From a list, a pattern such as "FSSF" or a period, in transformers' order of precedence.
std::vector<bool> read_indexed_layers(const Config& config, int layers) {
  const char* key = config.texts("indexer_types") ? "indexer_types" : "index_topk_pattern";
  if (const Json pattern = config.json().value(key, Json()); pattern.is_string()) {
    std::vector<std::string> letters;
    for (const char letter : pattern.get_ref<const std::string&>()) letters.emplace_back(1, letter);
    return marked_layers(config, key, letters, layers, "F", "S");
  }
  if (const auto types = config.texts(key)) {
    return marked_layers(config, key, *types, layers, "full", "shared");
  }
  const auto period = std::max<std::int64_t>(config.count("index_topk_freq", 0).value_or(1), 1);
  const std::int64_t offset = config.count("index_skip_topk_offset", 0).value_or(2);
  std::vector<bool> indexed(layers);
  for (int layer = 0; layer < layers; ++layer) {
    indexed[layer] = std::max<std::int64_t>(layer - offset + 1, 0) % period == 0;
  }
  return indexed;
}

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 154880,
                                             .intermediate = 12288,
                                             .context = 202752,
                                             .head_dim = 64,
                                             .hidden = 6144,
                                             .layers = 78,
                                             .heads = 64,
                                             .norm_epsilon = 1e-5});
  LatentAttention latent =
      read_latent(config, {.query_rank = 2048, .key_width = 192, .value_width = 256}, model);
  latent.indexer = read_indexer(config, latent, /*heads=*/32);
  model.experts = read_sigmoid_experts(config, {.count = 256, .used = 8, .multiplier = 2.5});
  const std::vector<bool> indexed = read_indexed_layers(config, model.layers);
  if (!indexed.front()) config.reject("the first layer has no indexer before it to share");
  const std::vector<bool> sparse =
      read_mlp_layer_types(config, read_sparse_layers(config, model.layers, 3));
  return latent_decoder(config, model, latent, sparse, indexed);
}

std::vector<bool> indexed_layers(const Architecture& model) {
  std::vector<bool> indexed(model.layers);
  for (int layer = 0; layer < model.layers; ++layer)
    indexed[layer] = model.find<LatentAttention>(layer)->indexer.heads > 0;
  return indexed;
}

void describe(gguf::Keys& keys) {
  add_experts(keys);
  add_routing(keys);
  add_indexer(keys);
  keys.flags("attention.indexer.types", indexed_layers(keys.model));
  add_rope(keys);
  const std::int64_t top_k = keys.model.indexer().top_k;
  if (top_k >= keys.model.context || keys.graph.since != gguf::Release::B9222) return;
  keys.progress.warn(fmt::format(
      "llama.cpp b9222 ignores the sparse-attention indexer, so it follows the source only for the "
      "first {} tokens",
      top_k));
}

std::vector<gguf::Graph> graphs(const Source& source) {
  const Architecture& model = source.architecture();
  gguf::Graph graph = latent_graph("glm-dsa", model);
  graph.describe = describe;
  graph.mtp_layers = kMaxLayers;
  if (std::ranges::count(indexed_layers(model), false) > 0) {
    graph.since = gguf::Release::Newer;
    require_running_indexer(graph, model);
  }
  graph.require(model.attention.rope.scaling == Rope::Scaling::None, "this rope scaling");
  return {graph};
}

// This class reads rope_parameters alone.
void configure(mlx::Draft& draft) {
  configure_deepseek(draft);
  set_indexer(draft);
  draft.vlm_runs_alone = true;
  Json& types = draft.config["indexer_types"] = Json::array();
  for (const bool indexed : indexed_layers(draft.model)) {
    if (!indexed && draft.runtime == mlx::Runtime::Lm) {
      refuse(
          "mlx-lm needs an indexer in every layer, but layer {} shares one; use --runtime mlx-vlm",
          types.size());
    }
    types.push_back(indexed ? "full" : "shared");
  }
  draft.config.erase("rope_scaling");
  draft.config["rope_parameters"] = mlx::rope_parameters(draft.model.attention.rope);
}

constexpr Formats kFormats{.gguf = graphs,
                           .mlx = {configure},
                           .serve = serve_deepseek,
                           .spell_out = spell_out_sigmoid_experts};

}  // namespace

extern constexpr Family kGlmMoeDsa{"GLM-5", "glm_moe_dsa", read, nullptr, &kFormats};

}  // namespace bitwright
