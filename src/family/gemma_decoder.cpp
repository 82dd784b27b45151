#include "family/gemma_decoder.h"

#include <fmt/format.h>

#include <cmath>

#include "base/json.h"
#include "family/rope.h"

namespace bitwright {
namespace {

/// The rope of one type of layer, from `rope_parameters` or else from the older keys in `settings`.
Rope read_rope_of(const Config& config, std::string_view layer_type, Json settings,
                  std::int64_t context) {
  const auto all = config.object("rope_parameters");
  if (const auto own = all ? all->object(layer_type) : std::nullopt) settings.update(own->json());
  const auto scaling = config.object("rope_scaling");
  if (scaling && layer_type == "full_attention") settings.update(scaling->json());
  const Json alone{{"rope_parameters", settings}};
  return read_rope(config.view(alone), context, 0);
}

void read_ropes(const Config& config, const GemmaDefaults& defaults, Architecture& model) {
  Json full{{"rope_theta", config.positive("rope_theta").value_or(1e6)}};
  if (defaults.full_rope_share < 1 && !config.object("rope_parameters")) {
    full.update(
        {{"rope_type", "proportional"}, {"partial_rotary_factor", defaults.full_rope_share}});
  }
  const Json window{{"rope_theta", config.positive("rope_local_base_freq").value_or(1e4)}};
  model.rope = read_rope_of(config, "full_attention", full, model.context);
  model.window_rope = read_rope_of(config, "sliding_attention", window, model.context);
}

void check_behaviour(const Config& config) {
  const std::string activation = config.text("hidden_activation").value_or("gelu_pytorch_tanh");
  if (activation != "gelu_pytorch_tanh") {
    config.reject(
        fmt::format("hidden_activation {:?} is not supported; gelu_pytorch_tanh is", activation));
  }
  const Json both_ways = config.json().value("use_bidirectional_attention", Json());
  if (both_ways == true || both_ways == "all") {
    config.reject("bidirectional attention (use_bidirectional_attention) is not supported");
  }
  if (config.number("attn_logit_softcapping")) {
    config.reject("attn_logit_softcapping is not supported");
  }
}

}  // namespace

Architecture read_gemma_decoder(const Config& config, const GemmaDefaults& defaults) {
  check_behaviour(config);
  Architecture model = read_sizes(config, {.vocabulary = defaults.vocabulary,
                                           .intermediate = 9216,
                                           .context = 131072,
                                           .kv_heads = 4,
                                           .head_dim = 256,
                                           .hidden = 2304,
                                           .layers = defaults.layers,
                                           .heads = 8});
  model.tied = config.flag("tie_word_embeddings").value_or(true);
  model.activation = Activation::GeluTanh;
  model.embedding_multiplier = std::sqrt(static_cast<double>(model.hidden));
  model.logits_cap = config.positive("final_logit_softcapping").value_or(0);
  const std::int64_t window = config.count("sliding_window").value_or(defaults.window);
  const std::vector<bool> slides =
      read_layer_pattern(config, model.layers, "sliding_attention",
                         config.count("sliding_window_pattern").value_or(6));
  for (int layer = 0; layer < model.layers; ++layer)
    model.windows[layer] = slides[layer] ? window : 0;
  read_ropes(config, defaults, model);
  return model;
}

Modules gemma_modules(const Config& config) {
  const bool biases = config.flag("attention_bias").value_or(false);
  Modules mlp = mlp_modules(false);
  mlp.front().name = "pre_feedforward_layernorm";
  const Modules post_norms{{"post_attention_layernorm", {Kind::AttentionPostNorm}},
                           {"post_feedforward_layernorm", {Kind::MlpPostNorm}}};
  return joined({attention_modules(biases, biases), head_norm_modules(), mlp, post_norms});
}

}  // namespace bitwright
