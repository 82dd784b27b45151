// DeepSeek-V3 with other defaults.

#include "family/parts/latent.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 154880,
                                             .intermediate = 10240,
                                             .context = 202752,
                                             .head_dim = 64,
                                             .hidden = 2048,
                                             .layers = 47,
                                             .heads = 20,
                                             .norm_epsilon = 1e-5});
  const LatentAttention latent =
      read_latent(config, {.query_rank = 768, .key_width = 192, .value_width = 256}, model);
  if (config.count("head_dim").value_or(latent.rope_width) != latent.rope_width)
    config.reject("head_dim is another name for qk_rope_head_dim here, and the two differ");
  model.experts =
      read_sigmoid_experts(config, {.count = 64, .used = 4, .width = 1536, .multiplier = 1.8});
  // transformers ignores first_k_dense_replace.
  std::vector<bool> sparse(model.layers, true);
  sparse.front() = false;
  return latent_decoder(config, model, latent, read_mlp_layer_types(config, sparse));
}

constexpr Formats kFormats{.gguf = deepseek2_graphs,
                           .mlx = {configure_deepseek},
                           .serve = serve_deepseek,
                           .spell_out = spell_out_sigmoid_experts};

}  // namespace

extern constexpr Family kGlm4MoeLite{"GLM-4.7-Flash", "glm4_moe_lite", read, nullptr, &kFormats};

}  // namespace bitwright
