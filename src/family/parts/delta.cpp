#include "family/parts/delta.h"

#include "family/parts/rope.h"
#include "target/mlx/rope.h"

namespace bitwright {
namespace {

constexpr std::int64_t kMaxDeltaSize = 1 << 14;

}  // namespace

Architecture read_delta_decoder(const Config& config, DecoderDefaults defaults) {
  defaults.vocabulary = 248320;
  defaults.context = 32768;
  defaults.head_dim = 256;
  defaults.heads = 16;
  defaults.rope_share = defaults.rope_share.value_or(0.25);
  Architecture model = read_decoder(config, defaults);
  model.attention.rope.sections = read_rope_sections(config, {11, 11, 10});
  model.attention.norms = Attention::Norms::ByHead;
  model.attention.gate = Attention::Gate::InQuery;
  return model;
}

DeltaRule read_delta_rule(const Config& config) {
  const auto size = [&](std::string_view key, std::int64_t absent) {
    const std::int64_t value = config.count(key).value_or(absent);
    if (value > kMaxDeltaSize) {
      config.reject(fmt::format("{} is {}, and the limit is {}", key, value, kMaxDeltaSize));
    }
    return value;
  };
  const DeltaRule delta{.key_heads = size("linear_num_key_heads", 16),
                        .value_heads = size("linear_num_value_heads", 32),
                        .key_width = size("linear_key_head_dim", 128),
                        .value_width = size("linear_value_head_dim", 128),
                        .taps = size("linear_conv_kernel_dim", 4)};
  if (delta.value_heads % delta.key_heads != 0) {
    config.reject(fmt::format("linear_num_key_heads ({}) must divide linear_num_value_heads ({})",
                              delta.key_heads, delta.value_heads));
  }
  return delta;
}

Sublayer delta_sublayer(const DeltaRule& delta) {
  return mixer_sublayer(delta, {{"linear_attn.in_proj_qkv", {Kind::DeltaInput}},
                                {"linear_attn.in_proj_z", {Kind::DeltaGate}},
                                {"linear_attn.in_proj_b", {Kind::DeltaBeta}},
                                {"linear_attn.in_proj_a", {Kind::DeltaAlpha}},
                                {"linear_attn.conv1d", {Kind::Convolution}},
                                {"linear_attn.A_log", {Kind::Decay}},
                                {"linear_attn.dt_bias", {Kind::Step}},
                                {"linear_attn.norm", {Kind::MixerNorm}},
                                {"linear_attn.out_proj", {Kind::DeltaOutput}}});
}

Experts read_gated_experts(const Config& config, ExpertDefaults defaults) {
  Experts experts =
      read_experts(config, config.count("moe_intermediate_size").value_or(512), defaults);
  experts.shared_width = config.count("shared_expert_intermediate_size").value_or(512);
  return experts;
}

Sublayer gated_expert_sublayer(const Experts& experts) {
  Sublayer sublayer = expert_sublayer(experts, "mlp.shared_expert");
  sublayer.modules.push_back({"mlp.shared_expert_gate", {Kind::SharedGate}});
  return sublayer;
}

Blueprint delta_decoder(const Config& config, const Architecture& model, const Sublayer& delta,
                        const std::function<Sublayer(int)>& mlp_of) {
  const Sublayer attention = attention_sublayer(model.attention, read_biases(config));
  const std::vector<bool> linear =
      read_layer_pattern(config, model.layers, "linear_attention",
                         config.count("full_attention_interval").value_or(4));
  Blueprint blueprint = build_decoder(model, [&](int layer) {
    return Sublayers{linear[layer] ? delta : attention, mlp_of(layer)};
  });
  const auto [blocks, modules] = joined({attention, mlp_of(model.layers - 1)});
  blueprint.mtp = {.blocks = blocks,
                   .modules = modules,
                   .root = "mtp.",
                   .shared = {{"fc", {Kind::MtpProjection}},
                              {"pre_fc_norm_embedding", {Kind::MtpEmbeddingNorm}},
                              {"pre_fc_norm_hidden", {Kind::MtpHiddenNorm}},
                              {"norm", {Kind::MtpHeadNorm}}},
                   .count_key = "mtp_num_hidden_layers"};
  blueprint.expert_layouts = {kListedExperts, kStackedExperts};
  blueprint.centred_norms = true;
  return blueprint;
}

void describe_delta(gguf::Keys& keys) {
  const Architecture& model = keys.model;
  if (model.mtp_layers > 0) {
    keys.progress.warn(
        "the file keeps the multi-token-prediction layer, which llama.cpp drafts with; Ollama 0.24 "
        "cannot load such a file, so use --mtp strip for it");
  }
  add_experts(keys);
  const DeltaRule& delta = *model.find<DeltaRule>();
  keys.count("ssm.conv_kernel", delta.taps);
  keys.count("ssm.state_size", delta.key_width);
  keys.count("ssm.group_count", delta.key_heads);
  keys.count("ssm.time_step_rank", delta.value_heads);
  keys.count("ssm.inner_size", delta.value_channels());
  keys.count("full_attention_interval", full_attention_period(model).value_or(0));
  if (model.experts.count > 0)
    keys.count("expert_shared_feed_forward_length", model.experts.shared_width);
  add_rope(keys);
}

gguf::Graph delta_graph(std::string_view name, const Architecture& model) {
  gguf::Graph graph{.name = name,
                    .describe = describe_delta,
                    .place = place_post_attention_norm,
                    .tiles_value_heads = true,
                    .mtp_layers = 1,
                    .rotates = true};
  const auto* delta = model.find<DeltaRule>();
  require_plain_experts(graph, model);
  graph.require(delta != nullptr && full_attention_period(model), "these layer_types");
  graph.require(delta == nullptr || delta->key_width == delta->value_width,
                "linear keys and values of different widths");
  return graph;
}

void set_delta_rule(mlx::Draft& draft) {
  const auto* delta = draft.model.find<DeltaRule>();
  mlx::require(delta != nullptr, "it needs linear attention in some layer");
  draft.config.update({{"linear_num_key_heads", delta->key_heads},
                       {"linear_num_value_heads", delta->value_heads},
                       {"linear_key_head_dim", delta->key_width},
                       {"linear_value_head_dim", delta->value_width},
                       {"linear_conv_kernel_dim", delta->taps}});
}

void set_qwen3_5(mlx::Draft& draft, std::string_view wrapper) {
  set_decoder(draft, {});
  set_delta_rule(draft);
  if (draft.source.tower().empty()) draft.config["model_type"] = wrapper;
  draft.config.erase("rope_scaling");
  draft.config.update({{"full_attention_interval", period_for_mlx(draft.model)},
                       {"rope_parameters", mlx::rope_parameters(draft.model.attention.rope)}});
}

void uncentre(const Source& /*source*/, Role /*role*/, Place& place) { place.values.centre = 0; }

void spell_out_gated_experts(const Architecture& model, Json& config) {
  spell_out_experts(model, config, "num_experts");
  config.update({{"moe_intermediate_size", model.experts.each.width},
                 {"shared_expert_intermediate_size", model.experts.shared_width}});
}

}  // namespace bitwright
