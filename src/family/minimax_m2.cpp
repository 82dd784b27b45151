// Mixtral with DeepSeek-V3's router, and norms over all the heads of queries and of keys.

#include "family/parts/experts.h"
#include "family/parts/llama.h"

namespace bitwright {
namespace {

void check_ignored_keys(const Config& config) {
  expect_text(config, "scoring_func", "sigmoid");
  expect_text(config, "qk_norm_type", "per_layer");
  expect_flag(config, "use_routing_bias", true);
  expect_flag(config, "use_qk_norm", true);
  expect_flag(config, "attention_bias", false);
  expect_absent(config, {"sliding_window"});
  if (config.count_or_none("shared_intermediate_size", 0) > 0)
    config.reject("a shared_intermediate_size above 0 is not supported");
  if (const auto types = config.counts("attn_type_list");
      types && std::ranges::count(*types, 0) > 0)
    config.reject("linear attention in attn_type_list is not supported");
}

Blueprint read(const Config& config) {
  check_ignored_keys(config);
  const std::int64_t width = config.count("head_dim").value_or(128);
  const std::int64_t turned = std::min(config.count("rotary_dim").value_or(width), width);
  Architecture model = read_decoder(
      config, {.vocabulary = 200064,
               .intermediate = 1536,
               .context = 196608,
               .kv_heads = 8,
               .head_dim = width,
               .hidden = 3072,
               .layers = 62,
               .heads = 48,
               .rope_theta = 5e6,
               .rope_share = static_cast<double>(turned) / static_cast<double>(width)});
  model.attention.norms = Attention::Norms::Whole;
  model.experts = read_experts(config, model.mlp.width, {.count = 256, .used = 8});
  model.experts.scoring = Experts::Scoring::Sigmoid;
  Sublayers layer{attention_sublayer(model.attention), expert_sublayer(model.experts)};
  Blueprint blueprint = build_decoder(model, [&](int /*layer*/) { return layer; });
  blueprint.expert_layouts = {kNumberedExperts, kStackedExperts};
  blueprint.router_biases = {"block_sparse_moe.e_score_correction_bias",
                             "mlp.e_score_correction_bias"};
  return blueprint;
}

void describe(gguf::Keys& keys) {
  keys.count("expert_gating_func", 2);
  describe_plain(keys);
}

std::vector<gguf::Graph> graphs(const Source& source) {
  gguf::Graph graph{.name = "minimax-m2", .describe = describe, .biases = {Kind::Router}};
  require_own_head(graph, source.architecture());
  return {graph};
}

void configure(mlx::Draft& draft) { set_decoder(draft, {.scaled_rope = false}); }

void spell_out(const Architecture& model, Json& config) {
  spell_out_experts(model, config, "num_local_experts");
  config.update({{"rotary_dim", model.attention.rope.width(model.attention.width)},
                 {"scoring_func", "sigmoid"},
                 {"use_routing_bias", true},
                 {"shared_intermediate_size", 0}});
}

constexpr Formats kFormats{
    .gguf = graphs,
    .mlx = {.configure = configure, .experts = "block_sparse_moe.switch_mlp"},
    .spell_out = spell_out};

}  // namespace

extern constexpr Family kMinimaxM2{"MiniMax-M2", "minimax_m2", read, nullptr, &kFormats};

}  // namespace bitwright
