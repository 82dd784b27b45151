#include "family/parts/granite.h"

namespace bitwright {

Architecture read_granite(const Config& config) {
  Architecture model = read_decoder(config);
  model.embedding_multiplier = config.positive("embedding_multiplier").value_or(1);
  model.residual_multiplier = config.positive("residual_multiplier").value_or(1);
  model.attention.scale = config.positive("attention_multiplier").value_or(1);
  model.logits_divisor = config.positive("logits_scaling").value_or(1);
  return model;
}

void describe_granite(gguf::Keys& keys) {
  keys.real("attention.scale", keys.model.attention.scale);
  keys.real("embedding_scale", keys.model.embedding_multiplier);
  keys.real("residual_scale", keys.model.residual_multiplier);
  keys.real("logit_scale", keys.model.logits_divisor);
  describe_plain(keys);
}

std::vector<gguf::Graph> granite_graphs(const Source& source) {
  gguf::Graph graph = llama_graph();
  graph.name = source.architecture().experts.count > 0 ? "granitemoe" : "granite";
  graph.rotates = false;
  graph.aliases = {};
  graph.describe = describe_granite;
  return {graph};
}

void set_granite(mlx::Draft& draft, bool dynamic_rope) {
  set_decoder(
      draft,
      {.attention_biases = mlx::kAttentionBiases, .head_dim = false, .dynamic_rope = dynamic_rope});
  draft.config.update({{"embedding_multiplier", draft.model.embedding_multiplier},
                       {"residual_multiplier", draft.model.residual_multiplier},
                       {"attention_multiplier", draft.model.attention.scale},
                       {"logits_scaling", draft.model.logits_divisor}});
}

void configure_granite(mlx::Draft& draft) { set_granite(draft, /*dynamic_rope=*/true); }

void spell_out_granite(const Architecture& model, Json& config) {
  spell_out_experts(model, config, "num_local_experts");
}

}  // namespace bitwright
