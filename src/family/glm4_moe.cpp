// Ordinary attention, half of whose channels turn, with DeepSeek-V3's experts.

#include "family/parts/latent.h"
#include "family/parts/llama.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 151552,
                                             .intermediate = 10944,
                                             .context = 131072,
                                             .kv_heads = 8,
                                             .layers = 46,
                                             .heads = 96,
                                             .norm_epsilon = 1e-5,
                                             .rope_share = 0.5});
  if (config.flag("use_qk_norm").value_or(false)) model.attention.norms = Attention::Norms::ByHead;
  model.experts = read_sigmoid_experts(config, {.count = 128, .used = 8, .width = 1408});
  const Sublayer attention =
      attention_sublayer(model.attention, {.query_key_value = has_attention_bias(config)});
  const std::vector<bool> sparse = read_sparse_layers(config, model.layers, 1);
  Blueprint blueprint = build_decoder(model, [&](int layer) {
    return Sublayers{attention, sparse_or_dense(model, sparse[layer])};
  });
  add_deepseek_extras(blueprint, attention);
  return blueprint;
}

void describe(gguf::Keys& keys) {
  add_experts(keys);
  add_routing(keys);
  add_rope(keys);
}

std::vector<gguf::Graph> graphs(const Source& source) {
  gguf::Graph graph{.name = "glm4moe",
                    .describe = describe,
                    .place = place_post_attention_norm,
                    .biases = {Kind::Query, Kind::Key, Kind::Value, Kind::Router},
                    .mtp_layers = 1};
  graph.require(source.architecture().experts.shared_width > 0, "a model without a shared expert");
  return {graph};
}

void configure(mlx::Draft& draft) {
  const Attention& attention = draft.model.attention;
  set_decoder(draft,
              {.attention_biases = {Kind::Query, Kind::Key, Kind::Value}, .scaled_rope = false});
  set_deepseek_experts(draft);
  draft.config.update({{"use_qk_norm", attention.norms != Attention::Norms::None},
                       {"partial_rotary_factor", attention.rope.share}});
}

void spell_out(const Architecture& model, Json& config) {
  spell_out_sigmoid_experts(model, config);
  config["head_dim"] = model.attention.width;
}

void serve(Serving& serving) {
  serving.require_of_vllm(!serving.source.architecture().tied, "a tied head here");
}

constexpr Formats kFormats{
    .gguf = graphs, .mlx = {configure}, .serve = serve, .spell_out = spell_out};

}  // namespace

extern constexpr Family kGlm4Moe{"GLM-4.5 to 4.7", "glm4_moe", read, nullptr, &kFormats};

}  // namespace bitwright
