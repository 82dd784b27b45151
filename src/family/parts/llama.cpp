#include "family/parts/llama.h"

#include "target/mlx/rope.h"

namespace bitwright {

void describe_plain(gguf::Keys& keys) {
  add_experts(keys);
  add_rope(keys);
}

gguf::Graph llama_graph() {
  using enum Kind;
  return {.name = "llama",
          .aliases = {"mistral3"},
          .describe = describe_plain,
          .adjacent_pairs = true,
          .divisors = gguf::Divisors::IfPresent,
          .biases = {Query, Key, Value, Output, Gate, Up, Down},
          .rotates = true};
}

std::vector<gguf::Graph> llama_graphs(const Source& /*source*/) { return {llama_graph()}; }

void configure_llama(mlx::Draft& draft) {
  set_decoder(draft, {.attention_biases = mlx::kAttentionBiases,
                      .dynamic_rope = true,
                      .windows = mlx::Abilities::Windows::AmongFull});
}

void require_usual_heads(gguf::Graph& graph, const Architecture& model) {
  graph.require(model.attention.heads * model.attention.width == model.hidden,
                fmt::format("a head_dim of {}", model.attention.width));
}

void place_post_attention_norm(const Source& /*source*/, Role role, Place& place) {
  if (role.kind == Kind::MlpNorm) place.name = "post_attention_norm.weight";
}

void require_own_head(gguf::Graph& graph, const Architecture& model) {
  graph.require(model.has_head && !model.tied, "a model without a head of its own");
}

int period_for_mlx(const Architecture& model) {
  const int period = full_attention_period(model).value_or(model.layers + 1);
  mlx::require(period <= model.layers, "it needs full attention in every n-th layer");
  return period;
}

void set_growing_rope(mlx::Draft& draft) {
  const Rope& rope = draft.model.attention.rope;
  draft.config.erase("rope_scaling");
  draft.config["rope_parameters"] = mlx::rope_parameters(rope);
  draft.config["rope_parameters"].update(
      {{"llama_4_scaling_beta", rope.query_growth},
       {"original_max_position_embeddings", rope.original_context}});
}

}  // namespace bitwright
