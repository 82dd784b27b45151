#include "family/experts.h"

namespace bitwright {

Blueprint mixtral_blueprint(const Config& config) {
  Architecture model = read_decoder(config, {.intermediate = 14336,
                                             .context = 131072,
                                             .kv_heads = 8,
                                             .norm_epsilon = 1e-5,
                                             .rope_theta = 1e6});
  model.windows.assign(model.layers, config.count("sliding_window").value_or(0));
  model.experts = read_experts(config, model.layers, model.intermediate);
  Blueprint blueprint =
      uniform_decoder(model, {attention_modules(false, false), Modules{mlp_norm_module()}});
  blueprint.expert_layouts = {{.router = "block_sparse_moe.gate.weight",
                               .gate = "block_sparse_moe.experts.{}.w1.weight",
                               .up = "block_sparse_moe.experts.{}.w3.weight",
                               .down = "block_sparse_moe.experts.{}.w2.weight"},
                              kStackedExperts};
  return blueprint;
}

}  // namespace bitwright
