// Qwen3, with the norms of queries and keys after rope.

#include <cmath>

#include "family/parts/llama.h"
#include "family/parts/rope.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  expect_flag(config, "use_qk_norm", true);
  expect_flag(config, "use_cla", false);
  expect_flag(config, "mlp_bias", false);
  expect_flag(config, "use_rotary_pos_emb", true);
  Architecture model = read_decoder(config, {.vocabulary = 290943, .norm_epsilon = 1e-5});
  Attention& attention = model.attention;
  attention.norms = Attention::Norms::AfterRope;
  // With an alpha, a "dynamic" rope is a plain one with a larger base.
  if (const auto alpha = attention.rope.dynamic_factor != 0
                             ? rope_settings(config)->positive("alpha")
                             : std::nullopt) {
    const auto width = static_cast<double>(attention.width);
    attention.rope = {.theta = attention.rope.theta * std::pow(*alpha, width / (width - 2))};
  }
  Sublayers layer{attention_sublayer(attention, read_biases(config))
                      .rename(Kind::QueryNorm, "self_attn.query_layernorm")
                      .rename(Kind::KeyNorm, "self_attn.key_layernorm"),
                  mlp_sublayer(model.mlp)};
  return build_decoder(model, [&](int /*layer*/) { return layer; });
}

std::vector<gguf::Graph> graphs(const Source& /*source*/) {
  return {{.name = "hunyuan-dense", .describe = describe_plain}};
}

void configure(mlx::Draft& draft) {
  set_decoder(draft, {.attention_biases = mlx::kAttentionBiases, .scaled_rope = false});
}

constexpr Formats kFormats{.gguf = graphs, .mlx = {configure}};

}  // namespace

extern constexpr Family kHunyuanDense{"Hunyuan dense", "hunyuan_v1_dense", read, nullptr,
                                      &kFormats};

}  // namespace bitwright
