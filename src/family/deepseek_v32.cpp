// DeepSeek-V3 with an indexer in every layer.

#include "family/parts/latent.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  expect_flag(config, "indexer_rope_interleave", false);
  Architecture model = read_decoder(config, {.vocabulary = 129280,
                                             .intermediate = 18432,
                                             .context = 163840,
                                             .head_dim = 64,
                                             .hidden = 7168,
                                             .layers = 61,
                                             .heads = 128});
  LatentAttention latent =
      read_latent(config, {.query_rank = 1536, .key_width = 128, .value_width = 128}, model);
  latent.indexer = read_indexer(config, latent, /*heads=*/64);
  model.experts = read_sigmoid_experts(
      config, {.count = 256, .used = 8, .multiplier = 2.5, .groups = 8, .groups_used = 4});
  return latent_decoder(config, model, latent,
                        read_mlp_layer_types(config, read_sparse_layers(config, model.layers, 3)));
}

void describe(gguf::Keys& keys) {
  add_experts(keys);
  add_routing(keys);
  add_indexer(keys);
  add_later_rope(keys);
}

std::vector<gguf::Graph> graphs(const Source& source) {
  gguf::Graph graph = latent_graph("deepseek32", source.architecture());
  graph.since = gguf::Release::Newer;
  graph.describe = describe;
  graph.mtp_layers = 1;
  require_running_indexer(graph, source.architecture());
  return {graph};
}

void configure(mlx::Draft& draft) {
  configure_deepseek(draft);
  set_indexer(draft);
}

constexpr Formats kFormats{.gguf = graphs,
                           .mlx = {configure},
                           .serve = serve_deepseek,
                           .spell_out = spell_out_sigmoid_experts};

}  // namespace

extern constexpr Family kDeepseekV32{"DeepSeek-V3.2", "deepseek_v32", read, nullptr, &kFormats};

}  // namespace bitwright
