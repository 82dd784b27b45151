#include "family/parts/latent.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 129280,
                                             .intermediate = 18432,
                                             .context = 4096,
                                             .head_dim = 64,
                                             .hidden = 7168,
                                             .layers = 61,
                                             .heads = 128});
  const LatentAttention latent =
      read_latent(config, {.query_rank = 1536, .key_width = 128, .value_width = 128}, model);
  model.experts = read_sigmoid_experts(
      config, {.count = 256, .used = 8, .multiplier = 2.5, .groups = 8, .groups_used = 4});
  return latent_decoder(config, model, latent, read_sparse_layers(config, model.layers, 3));
}

constexpr Formats kFormats{.gguf = deepseek2_graphs,
                           .mlx = {configure_deepseek},
                           .serve = serve_deepseek,
                           .spell_out = spell_out_sigmoid_experts};

}  // namespace

extern constexpr Family kDeepseekV3{"DeepSeek-V3 and R1", "deepseek_v3", read, nullptr, &kFormats};

}  // namespace bitwright
