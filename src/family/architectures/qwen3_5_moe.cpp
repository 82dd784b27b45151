#include "family/delta_decoder.h"
#include "family/experts.h"

namespace bitwright {

Blueprint qwen3_5_moe_blueprint(const Config& config) {
  Architecture model = read_delta_decoder(config, {.kv_heads = 2, .hidden = 2048, .layers = 40});
  model.model_type = "qwen3_5_moe_text";  // a flattened config may keep its wrapper's
  model.experts =
      read_experts(config, model.layers, config.count("moe_intermediate_size").value_or(512),
                   {.count = 256, .used = 8});
  model.experts.shared_width = config.count("shared_expert_intermediate_size").value_or(512);
  model.intermediate = model.experts.shared_width;
  Modules mlp = mlp_modules(false, "mlp.shared_expert");
  mlp.push_back({"mlp.shared_expert_gate", {Kind::SharedGate}});
  Blueprint blueprint = delta_decoder(config, model, mlp);
  blueprint.expert_layouts = {kStackedExperts, kListedExperts};
  return blueprint;
}

}  // namespace bitwright
