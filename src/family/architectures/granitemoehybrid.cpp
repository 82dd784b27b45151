#include <fmt/format.h>

#include <algorithm>

#include "family/decoder.h"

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

}  // namespace

Blueprint granitemoehybrid_blueprint(const Config& config) {
  Architecture model = read_decoder(config);
  check_dense_attention(config, model.layers);
  read_granite_multipliers(config, model);
  model.intermediate = config.count("shared_intermediate_size").value_or(1024);
  const bool biases = config.flag("attention_bias").value_or(false);
  const Modules shared_mlp{mlp_norm_module(),
                           {"shared_mlp.input_linear", {Kind::Gate, Kind::Up}},
                           {"shared_mlp.output_linear", {Kind::Down}}};
  return uniform_decoder(model, {attention_modules(biases, biases), shared_mlp});
}

}  // namespace bitwright
