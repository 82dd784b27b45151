#include "family/parts/gemma.h"

#include <cmath>

#include "family/parts/rope.h"

namespace bitwright {
namespace {

void read_ropes(const Config& config, const GemmaDefaults& defaults, Gemma& gemma) {
  Architecture& model = gemma.model;
  Json full{{"rope_theta", config.positive("rope_theta").value_or(1e6)}};
  if (defaults.full_rope_share < 1 && !config.object("rope_parameters")) {
    full.update(
        {{"rope_type", "proportional"}, {"partial_rotary_factor", defaults.full_rope_share}});
  }
  const Json window{{"rope_theta", config.positive("rope_local_base_freq").value_or(1e4)}};
  model.attention.rope = read_rope_of(config, "full_attention", full, model.context);
  gemma.sliding.rope = read_rope_of(config, "sliding_attention", window, model.context);
}

void check_behaviour(const Config& config) {
  expect_text(config, "hidden_activation", "gelu_pytorch_tanh");
  const Json both_ways = config.json().value("use_bidirectional_attention", Json());
  if (both_ways == true || both_ways == "all") {
    config.reject("bidirectional attention (use_bidirectional_attention) is not supported");
  }
  if (config.number("attn_logit_softcapping")) {
    config.reject("attn_logit_softcapping is not supported");
  }
}

}  // namespace

Rope read_rope_of(const Config& config, std::string_view layer_type, Json settings,
                  std::int64_t context, std::optional<double> default_share) {
  const auto all = config.object("rope_parameters");
  if (const auto own = all ? all->object(layer_type) : std::nullopt) settings.update(own->json());
  const auto scaling = config.object("rope_scaling");
  if (scaling && layer_type == "full_attention") settings.update(scaling->json());
  const Json alone{{"rope_parameters", settings}};
  return read_rope(config.view(alone), context, 0, default_share);
}

Gemma read_gemma(const Config& config, const GemmaDefaults& defaults) {
  check_behaviour(config);
  Architecture model = read_sizes(config, {.vocabulary = defaults.vocabulary,
                                           .intermediate = 9216,
                                           .context = defaults.context,
                                           .kv_heads = 4,
                                           .head_dim = 256,
                                           .hidden = 2304,
                                           .layers = defaults.layers,
                                           .heads = 8});
  model.tied = config.flag("tie_word_embeddings").value_or(true);
  model.mlp.activation = Activation::GeluTanh;
  model.embedding_multiplier = std::sqrt(static_cast<double>(model.hidden));
  model.logits_cap = config.positive("final_logit_softcapping").value_or(0);
  model.attention.norms = Attention::Norms::ByHead;
  Gemma gemma{model, model.attention,
              read_layer_pattern(config, model.layers, "sliding_attention",
                                 config.count("sliding_window_pattern").value_or(6))};
  gemma.sliding.window = config.count("sliding_window").value_or(defaults.window);
  read_ropes(config, defaults, gemma);
  return gemma;
}

Sublayers with_post_norms(Sublayer attention, Sublayer mlp) {
  attention.block.post_norm = Role{.kind = Kind::AttentionPostNorm};
  attention.modules.push_back({"post_attention_layernorm", {Kind::AttentionPostNorm}});
  mlp.block.post_norm = Role{.kind = Kind::MlpPostNorm};
  mlp.rename(Kind::MlpNorm, "pre_feedforward_layernorm");
  mlp.modules.push_back({"post_feedforward_layernorm", {Kind::MlpPostNorm}});
  return {attention, mlp};
}

const Attention& sliding_attention(const Architecture& model) {
  for (int layer = 0; layer < model.layers; ++layer) {
    if (model.attention_in(layer).window > 0) return model.attention_in(layer);
  }
  return model.attention;
}

void add_window_and_cap(gguf::Keys& keys) {
  keys.count("attention.sliding_window", sliding_attention(keys.model).window);
  keys.real("final_logit_softcapping", keys.model.logits_cap);
}

void add_two_ropes(gguf::Keys& keys) {
  const Attention& sliding = sliding_attention(keys.model);
  add_rope_base(keys);
  keys.count("rope.dimension_count_swa", sliding.rope.width(sliding.width));
  keys.real("rope.freq_base_swa", sliding.rope.theta);
  add_rope_scaling(keys);
}

gguf::Graph windowed_graph(std::string_view name, void (*describe)(gguf::Keys&),
                           const Architecture& model) {
  gguf::Graph graph{.name = name, .describe = describe, .windows = true};
  const Attention& sliding = sliding_attention(model);
  graph.require(sliding.window == 0 || sliding.rope.scaling == Rope::Scaling::None,
                "a window's rope scaling");
  return graph;
}

}  // namespace bitwright
