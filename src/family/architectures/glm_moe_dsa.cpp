#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "family/latent_decoder.h"

namespace bitwright {
namespace {

// For each layer, whether its entry under `key` is `yes`. The only other entry allowed is `no`.
std::vector<bool> marked_layers(const Config& config, std::string_view key,
                                const std::vector<std::string>& entries, int layers,
                                std::string_view yes, std::string_view no) {
  if (std::ssize(entries) != layers) {
    config.reject(fmt::format("{} has {} entries for {} layers", key, entries.size(), layers));
  }
  std::vector<bool> marked;
  for (const std::string& entry : entries) {
    if (entry != yes && entry != no) {
      config.reject(fmt::format("{} holds {:?}, which is neither {} nor {}", key, entry, yes, no));
    }
    marked.push_back(entry == yes);
  }
  return marked;
}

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

Indexer read_indexer(const Config& config, int layers) {
  Indexer indexer{.top_k = config.count("index_topk").value_or(2048),
                  .heads = config.count("index_n_heads").value_or(32),
                  .width = config.count("index_head_dim").value_or(128),
                  .in_layer = read_indexed_layers(config, layers)};
  if (!indexer.in_layer.front()) config.reject("the first layer has no indexer before it to share");
  return indexer;
}

}  // namespace

// DeepSeek-V3 with sparse attention.
Blueprint glm_moe_dsa_blueprint(const Config& config) {
  const LatentDefaults defaults{.decoder = {.vocabulary = 154880,
                                            .intermediate = 12288,
                                            .context = 202752,
                                            .head_dim = 64,
                                            .hidden = 6144,
                                            .layers = 78,
                                            .heads = 64,
                                            .norm_epsilon = 1e-5},
                                .query_rank = 2048,
                                .key_width = 192,
                                .value_width = 256};
  Architecture model = read_latent_decoder(config, defaults);
  if (model.latent.query_rank == 0) config.reject("the indexer needs a q_lora_rank above 0");
  if (!model.latent.interleaved) config.reject("rope_interleave must be true in this family");
  if (const auto types = config.texts("mlp_layer_types")) {
    model.experts.in_layer =
        marked_layers(config, "mlp_layer_types", *types, model.layers, "sparse", "dense");
  }
  model.indexer = read_indexer(config, model.layers);
  return latent_decoder(config, model);
}

}  // namespace bitwright
