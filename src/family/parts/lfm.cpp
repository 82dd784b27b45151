#include "family/parts/lfm.h"

#include "source/binding.h"

namespace bitwright {
namespace {

std::vector<bool> read_convolved_layers(const Config& config, int layers) {
  const auto attending = config.counts("full_attn_idxs");
  if (config.texts("layer_types") || !attending)
    return read_layer_pattern(config, layers, "conv", 1);
  std::vector<bool> convolved(layers);
  for (int layer = 0; layer < layers; ++layer)
    convolved[layer] = std::ranges::count(*attending, layer) == 0;
  return convolved;
}

void place(const Source& /*source*/, Role role, Place& place) {
  if (role == kFinalNorm) place.name = "token_embd_norm.weight";
  if (role.kind == Kind::MixerInput) place.name = "shortconv.in_proj.weight";
  if (role.kind == Kind::Convolution) place.name = "shortconv.conv.weight";
  if (role.kind == Kind::MixerOutput) place.name = "shortconv.out_proj.weight";
}

}  // namespace

Architecture read_lfm(const Config& config, std::int64_t hidden, std::int64_t intermediate) {
  expect_flag(config, "conv_bias", false);
  if (model_class(config).find("Bidirectional") != std::string::npos)
    config.reject("bidirectional attention is not supported");
  Architecture model = read_decoder(config, {.vocabulary = 65536,
                                             .intermediate = intermediate,
                                             .context = 128000,
                                             .kv_heads = 8,
                                             .hidden = hidden,
                                             .norm_epsilon = 1e-5,
                                             .rope_theta = 1e6,
                                             .tied = true,
                                             .epsilon_key = "norm_eps"});
  model.tied = config.flag("tie_embedding").value_or(model.tied);
  model.attention.norms = Attention::Norms::ByHead;
  return model;
}

Blueprint lfm_decoder(const Config& config, const Architecture& model, std::int64_t dense_layers) {
  const std::vector<bool> convolved = read_convolved_layers(config, model.layers);
  const Sublayer attention = attention_sublayer(model.attention)
                                 .rename(Kind::Output, "self_attn.out_proj")
                                 .rename(Kind::QueryNorm, "self_attn.q_layernorm")
                                 .rename(Kind::KeyNorm, "self_attn.k_layernorm");
  const Sublayer convolution =
      mixer_sublayer(ShortConvolution{model.hidden, config.count("conv_L_cache", 2).value_or(3)},
                     {{"conv.in_proj", {Kind::MixerInput}},
                      {"conv.conv", {Kind::Convolution}},
                      {"conv.out_proj", {Kind::MixerOutput}}});
  Blueprint blueprint = build_decoder(model, [&](int layer) {
    Sublayers both{convolved[layer] ? convolution : attention,
                   sparse_or_dense(model, layer >= dense_layers)};
    both.front().rename(Kind::AttentionNorm, "operator_norm");
    both.back()
        .rename(Kind::MlpNorm, "ffn_norm")
        .rename(Kind::Gate, "feed_forward.w1")
        .rename(Kind::Up, "feed_forward.w3")
        .rename(Kind::Down, "feed_forward.w2");
    return both;
  });
  blueprint.final_norm = "embedding_norm";
  return blueprint;
}

void describe_lfm(gguf::Keys& keys) {
  const auto* convolution = keys.model.find<ShortConvolution>();
  keys.count("shortconv.l_cache", convolution != nullptr ? convolution->taps : 3);
  describe_plain(keys);
}

gguf::Graph lfm_graph(std::string_view name, const Architecture& model) {
  gguf::Graph graph{
      .name = name, .describe = describe_lfm, .place = place, .marks_attention = true};
  require_usual_heads(graph, model);
  return graph;
}

void configure_lfm(mlx::Draft& draft) {
  const Architecture& model = draft.model;
  const auto* convolution = model.find<ShortConvolution>();
  set_decoder(draft, {.head_dim = false, .scaled_rope = false});
  mlx::require(convolution != nullptr && model.find<Attention>() != nullptr,
               "it needs layers of both types");
  mlx::require(model.tied || !model.has_head, "its class always ties the head to the embedding");
  draft.config.erase("full_attn_idxs");
  for (int layer = 0; layer < model.layers; ++layer)
    draft.config["layer_types"].push_back(model.find<Attention>(layer) != nullptr ? "full_attention"
                                                                                  : "conv");
  draft.config.update({{"norm_eps", model.norm_epsilon},
                       {"conv_bias", false},
                       {"conv_L_cache", convolution->taps}});
}

}  // namespace bitwright
