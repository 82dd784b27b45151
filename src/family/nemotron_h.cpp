// Each layer is one mixer: Mamba-2, attention with no positions, or MLPs with no gate.

#include "family/parts/mamba.h"

namespace bitwright {
namespace {

// A letter for each layer: M is Mamba, * attention, - an MLP and E experts.
std::string read_pattern(const Config& config) {
  auto types = config.texts("layers_block_type");
  if (!types) types = config.texts("layer_types");
  std::string pattern = types ? "" : config.text("hybrid_override_pattern").value_or("ME*-");
  static const std::map<std::string_view, char> kLetters{
      {"mamba", 'M'},     {"linear_attention", 'M'},
      {"attention", '*'}, {"full_attention", '*'},
      {"mlp", '-'},       {"moe", 'E'}};
  for (const std::string& type : types.value_or(std::vector<std::string>{})) {
    if (!kLetters.contains(type))
      config.reject(fmt::format("layer {} has the unsupported type {:?}", pattern.size(), type));
    pattern += kLetters.at(type);
  }
  if (pattern.empty() || pattern.find_first_not_of("M*-E") != std::string::npos)
    config.reject("hybrid_override_pattern must be made of M, *, - and E");
  return pattern;
}

Mamba read_mamba(const Config& config) {
  const auto either = [&](const char* older, const char* key, std::int64_t absent) {
    return config.count(older).value_or(config.count(key).value_or(absent));
  };
  const Mamba mamba{.heads = config.count("mamba_num_heads").value_or(128),
                    .width = config.count("mamba_head_dim").value_or(64),
                    .groups = either("mamba_n_groups", "n_groups", 8),
                    .state = config.count("ssm_state_size").value_or(128),
                    .taps = either("mamba_d_conv", "conv_kernel", 4)};
  check_mamba(config, mamba);
  return mamba;
}

Experts read_routing(const Config& config) {
  expect_absent(config, {"moe_latent_size"});
  if (config.count_or_none("n_shared_experts", 1) != 1)
    config.reject("an n_shared_experts other than 1 is not supported");
  Experts experts = read_sigmoid_experts(config, {.width = 7688});
  experts.each.activation = Activation::SquaredRelu;
  experts.shared_width = config.count("moe_shared_expert_intermediate_size").value_or(7688);
  return experts;
}

Architecture read_model(const Config& config, const std::string& pattern) {
  expect_text(config, "mlp_hidden_act", "relu2");
  expect_text(config, "mamba_hidden_act", "silu");
  for (const char* key : {"use_bias", "attention_bias", "mlp_bias", "tie_word_embeddings"})
    expect_flag(config, key, false);
  expect_absent(config, {"block_configs"});
  Json settings = config.json();
  settings["num_hidden_layers"] = pattern.size();
  Architecture model = read_sizes(config.view(settings), {.vocabulary = 131072,
                                                          .intermediate = 21504,
                                                          .context = 4096,
                                                          .kv_heads = 8,
                                                          .head_dim = 128,
                                                          .norm_epsilon = 1e-5,
                                                          .epsilon_key = "layer_norm_epsilon"});
  model.attention.turns = false;
  model.mlp.activation = Activation::SquaredRelu;
  if (pattern.find('E') != std::string::npos) model.experts = read_routing(config);
  return model;
}

// Every layer has the same two modules, `norm` and `mixer`.
Sublayer as_layer(Sublayer sublayer) {
  sublayer.block.paths.front().norm = Role{.kind = Kind::AttentionNorm};
  for (Module& module : sublayer.modules) module.name.replace(0, module.name.find('.'), "mixer");
  sublayer.modules.front() = {"norm", {Kind::AttentionNorm}};
  return sublayer;
}

Blueprint read(const Config& config) {
  const std::string pattern = read_pattern(config);
  const Architecture model = read_model(config, pattern);
  const bool biased =
      config.flag("mamba_conv_bias").value_or(config.flag("use_conv_bias").value_or(true));
  const Sublayer mamba = mamba_sublayer(read_mamba(config), "mixer", biased);
  Blueprint blueprint = build_decoder(model, [&](int layer) {
    if (pattern[layer] == 'M') return Sublayers{as_layer(mamba)};
    if (pattern[layer] == '*') return Sublayers{as_layer(attention_sublayer(model.attention))};
    return Sublayers{as_layer(sparse_or_dense(model, pattern[layer] == 'E'))};
  });
  blueprint.expert_layouts = {{.router = "mixer.gate.weight",
                               .up = "mixer.experts.{}.up_proj.weight",
                               .down = "mixer.experts.{}.down_proj.weight"},
                              {.router = "mixer.gate.weight",
                               .up = "mixer.experts.up_proj",
                               .down = "mixer.experts.down_proj"}};
  blueprint.router_biases = {"mixer.gate.e_score_correction_bias"};
  blueprint.root = "backbone.";
  blueprint.embedding = "embeddings";
  blueprint.final_norm = "norm_f";
  blueprint.dropped = "mtp.";
  return blueprint;
}

std::int64_t feed_forward(const Architecture& model, int layer) {
  if (model.has_experts(layer)) return model.experts.each.width;
  return model.find<Mlp>(layer) != nullptr ? model.mlp.width : 0;
}

void describe(gguf::Keys& keys) {
  keys.real("attention.layer_norm_epsilon", keys.model.norm_epsilon);
  add_mamba_keys(keys);
  if (keys.model.experts.count == 0) return;
  add_experts(keys);
  add_routing(keys);
  keys.count("expert_shared_feed_forward_length", keys.model.experts.shared_width);
}

std::vector<gguf::Graph> graphs(const Source& source) {
  const Architecture& model = source.architecture();
  const bool dense = model.experts.count == 0;
  gguf::Graph graph{.name = dense ? "nemotron_h" : "nemotron_h_moe",
                    .describe = describe,
                    .feed_forward = feed_forward,
                    .biases = {Kind::Router}};
  add_mamba(graph, source);
  graph.require(dense || model.find<Mlp>() == nullptr,
                "layers with an MLP beside layers with experts");
  return {graph};
}

void configure(mlx::Draft& draft) {
  const Architecture& model = draft.model;
  set_decoder(draft, {.attention_biases = mlx::kAttentionBiases});
  const Mamba& mamba = set_mamba(draft);
  mlx::require(model.experts.used != 1 || !model.experts.normalize,
               "it ignores norm_topk_prob when a token has one expert");
  std::string pattern;
  for (int layer = 0; layer < model.layers; ++layer) {
    const char mixer = model.find<Mamba>(layer) != nullptr ? 'M' : '*';
    const char mlp = model.has_experts(layer) ? 'E' : '-';
    pattern += feed_forward(model, layer) > 0 ? mlp : mixer;
  }
  for (const char* key : {"layers_block_type", "rope_theta", "rope_scaling"})
    draft.config.erase(key);
  draft.config.update({{"hybrid_override_pattern", pattern},
                       {"layer_norm_epsilon", model.norm_epsilon},
                       {"mamba_num_heads", mamba.heads},
                       {"mamba_head_dim", mamba.width},
                       {"n_groups", mamba.groups},
                       {"ssm_state_size", mamba.state},
                       {"conv_kernel", mamba.taps},
                       {"use_bias", false},
                       {"use_conv_bias", draft.source.has_any(Kind::Convolution, /*bias=*/true)}});
  if (model.experts.groups_used == model.experts.groups)
    draft.config.update({{"n_group", 1}, {"topk_group", 1}});
}

void place(const Source& /*source*/, Role role, Place& place) {
  if (role.expert >= 0)
    place.name =
        role.kind == Kind::Up ? "mixer.switch_mlp.fc1.weight" : "mixer.switch_mlp.fc2.weight";
}

void spell_out(const Architecture& model, Json& config) {
  config["num_nextn_predict_layers"] = 0;
  if (model.experts.count == 0) return;
  spell_out_grouped_experts(model, config);
  config.erase("first_k_dense_replace");
  config.update({{"n_shared_experts", 1},
                 {"moe_shared_expert_intermediate_size", model.experts.shared_width}});
}

constexpr Formats kFormats{.gguf = graphs, .mlx = {configure, place}, .spell_out = spell_out};

}  // namespace

extern constexpr Family kNemotronH{"Nemotron-H, Nemotron 3 Nano", "nemotron_h", read, nullptr,
                                   &kFormats};

}  // namespace bitwright
