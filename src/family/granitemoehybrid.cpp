// Granite, with Mamba-2 in any of its layers, and with experts or without beside a shared MLP.

#include "family/parts/granite.h"
#include "family/parts/mamba.h"
#include "target/names.h"

namespace bitwright {
namespace {

Mamba read_mamba(const Config& config, std::int64_t hidden) {
  const std::int64_t channels = config.count("mamba_expand").value_or(2) * hidden;
  const std::int64_t heads = config.count("mamba_n_heads").value_or(128);
  const Mamba mamba{.heads = heads,
                    .width = channels / heads,
                    .groups = config.count("mamba_n_groups").value_or(1),
                    .state = config.count("mamba_d_state").value_or(256),
                    .taps = config.count("mamba_d_conv").value_or(4)};
  const Json width = config.json().value("mamba_d_head", Json("auto"));
  if (channels % heads != 0 || (width != "auto" && width != mamba.width))
    config.reject("mamba_n_heads x mamba_d_head must be mamba_expand x hidden_size");
  check_mamba(config, mamba);
  return mamba;
}

// Where the config is silent, transformers builds Mamba layers and eight experts, without rope.
Blueprint read(const Config& config) {
  Architecture model = read_granite(config);
  model.attention.turns = config.text("position_embedding_type") == "rope";
  const std::int64_t shared = config.count("shared_intermediate_size").value_or(1024);
  if (config.count("num_local_experts", 0).value_or(8) > 0) {
    model.experts = read_experts(config, model.mlp.width);
    model.experts.shared_width = shared;
  } else {
    model.mlp.width = shared;
  }
  const std::vector<bool> recurrent =
      read_layer_pattern(config, model.layers, "linear_attention", kMaxLayers + 1);
  const Sublayer mlp = sparse_or_dense(model, model.experts.count > 0)
                           .fuse({Kind::Gate, Kind::Up}, "shared_mlp.input_linear")
                           .rename(Kind::Down, "shared_mlp.output_linear");
  Blueprint blueprint = build_decoder(model, [&](int layer) {
    if (!recurrent[layer])
      return Sublayers{attention_sublayer(model.attention, read_biases(config)), mlp};
    const bool biased = config.flag("mamba_conv_bias").value_or(true);
    return Sublayers{mamba_sublayer(read_mamba(config, model.hidden), "mamba", biased), mlp};
  });
  blueprint.expert_layouts = {kGraniteExperts.begin(), kGraniteExperts.end()};
  return blueprint;
}

void describe(gguf::Keys& keys) {
  const Architecture& model = keys.model;
  if (model.find<Mamba>() != nullptr) add_mamba_keys(keys);
  if (model.experts.count > 0)
    keys.count("expert_shared_feed_forward_length", model.experts.shared_width);
  if (!model.attention.turns)
    keys.flag("rope.scaling.finetuned", false);  // which switches rope off
  describe_granite(keys);
}

std::vector<gguf::Graph> graphs(const Source& source) {
  gguf::Graph graph = granite_graphs(source).front();
  graph.describe = describe;
  if (const auto* mamba = source.architecture().find<Mamba>()) {
    graph.name = "granitehybrid";
    add_mamba(graph, source);
    graph.require(mamba->channels() == 2 * source.architecture().hidden,
                  "a mamba_expand other than 2");
  }
  return {graph};
}

void set_layers(mlx::Draft& draft) {
  const Architecture& model = draft.model;
  Json& types = draft.config["layer_types"] = Json::array();
  for (int layer = 0; layer < model.layers; ++layer)
    types.push_back(model.find<Mamba>(layer) != nullptr ? "mamba" : "attention");
  if (model.find<Mamba>() == nullptr) return;
  const Mamba& mamba = set_mamba(draft);
  mlx::require(mamba.groups == 1, "its class ignores mamba_n_groups in the norm");
  draft.config.update(
      {{"mamba_n_heads", mamba.heads},
       {"mamba_d_head", mamba.width},
       {"mamba_d_state", mamba.state},
       {"mamba_d_conv", mamba.taps},
       {"mamba_n_groups", mamba.groups},
       {"mamba_conv_bias", draft.source.has_any(Kind::Convolution, /*bias=*/true)}});
}

// The hybrid class ignores rope scaling. With attention alone, the Granite class is the same model.
void configure(mlx::Draft& draft) {
  const Architecture& model = draft.model;
  set_granite(draft, /*dynamic_rope=*/false);
  if (model.attention.turns && model.attention.rope.scaling != Rope::Scaling::None) {
    mlx::require(model.find<Mamba>() == nullptr && model.experts.count == 0,
                 "its granitemoehybrid class ignores rope scaling");
    draft.config["model_type"] = "granite";
    draft.config["architectures"] = Json::array({"GraniteForCausalLM"});
    return;
  }
  set_layers(draft);
  draft.config["num_local_experts"] = model.experts.count;
  draft.config["position_embedding_type"] = model.attention.turns ? "rope" : "nope";
  if (model.experts.count > 0)
    draft.config["shared_intermediate_size"] = model.experts.shared_width;
}

void place(const Source& source, Role role, Place& place) {
  if (source.architecture().experts.count == 0 && place.name.starts_with("shared_mlp."))
    place.name = projection_name("mlp", role);
}

constexpr Formats kFormats{.tokenizer = kGraniteTokenizer,
                           .gguf = graphs,
                           .mlx = {configure, place, "block_sparse_moe.switch_mlp"},
                           .spell_out = spell_out_granite,
                           .module_alias = {"mamba.", R"((mamba|mixer)\.)"}};

}  // namespace

extern constexpr Family kGraniteMoeHybrid{"Granite 4", "granitemoehybrid", read, nullptr,
                                          &kFormats};

}  // namespace bitwright
