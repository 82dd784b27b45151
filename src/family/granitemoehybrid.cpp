#include "family/parts/granite.h"
#include "target/names.h"

namespace bitwright {
namespace {

// Where the config is silent, transformers builds Mamba layers and eight experts, without rope.
void check_dense_attention(const Config& config, int layers) {
  const auto types = read_layer_types(config, layers);
  if (!types || std::ranges::count(*types, "full_attention") != layers) {
    config.reject("Mamba layers are not supported; every entry of layer_types must be attention");
  }
  if (const auto experts = config.count("num_local_experts", 0).value_or(8); experts != 0) {
    config.reject(fmt::format("experts are not supported, and num_local_experts is {}", experts));
  }
  if (const auto positions = config.text("position_embedding_type"); positions != "rope") {
    config.reject(fmt::format("position_embedding_type {:?} is not supported; rope is",
                              positions.value_or("nope")));
  }
}

Blueprint read(const Config& config) {
  Architecture model = read_granite(config);
  check_dense_attention(config, model.layers);
  model.mlp.width = config.count("shared_intermediate_size").value_or(1024);
  const Sublayer attention = attention_sublayer(model.attention, read_biases(config));
  Sublayer mlp = mlp_sublayer(model.mlp);
  mlp.fuse({Kind::Gate, Kind::Up}, "shared_mlp.input_linear")
      .rename(Kind::Down, "shared_mlp.output_linear");
  return build_decoder(model, [&](int /*layer*/) { return Sublayers{attention, mlp}; });
}

// The hybrid class ignores rope scaling. With attention alone, the Granite class is the same model.
void configure(mlx::Draft& draft) {
  set_granite(draft, /*dynamic_rope=*/false);
  if (draft.model.attention.rope.scaling != Rope::Scaling::None) {
    draft.config["model_type"] = "granite";
    draft.config["architectures"] = Json::array({"GraniteForCausalLM"});
    return;
  }
  draft.config["layer_types"] = std::vector<std::string>(draft.model.layers, "attention");
  draft.config["num_local_experts"] = 0;
  draft.config["position_embedding_type"] = "rope";
}

void place(const Source& /*source*/, Role role, Place& place) {
  if (place.name.starts_with("shared_mlp.")) place.name = projection_name("mlp", role);
}

constexpr Formats kFormats{
    .tokenizer = kGraniteTokenizer, .gguf = granite_graphs, .mlx = {configure, place}};

}  // namespace

extern constexpr Family kGraniteMoeHybrid{"Granite 4", "granitemoehybrid", read, nullptr,
                                          &kFormats};

}  // namespace bitwright
