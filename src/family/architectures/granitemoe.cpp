#include "family/experts.h"

namespace bitwright {

// Granite with experts. A softmax over the chosen experts equals one over all, normalized.
Blueprint granitemoe_blueprint(const Config& config) {
  Architecture model = read_decoder(config);
  read_granite_multipliers(config, model);
  model.experts = read_experts(config, model.layers, model.intermediate);
  const bool biases = config.flag("attention_bias").value_or(false);
  Blueprint blueprint =
      uniform_decoder(model, {attention_modules(biases, biases), Modules{mlp_norm_module()}});
  blueprint.expert_layouts = {{.router = "block_sparse_moe.router.layer.weight",
                               .gate = "block_sparse_moe.input_linear.weight",
                               .down = "block_sparse_moe.output_linear.weight"},
                              {.router = "block_sparse_moe.router.weight",
                               .gate = "block_sparse_moe.experts.gate_up_proj",
                               .down = "block_sparse_moe.experts.down_proj"}};
  return blueprint;
}

}  // namespace bitwright
