#include "family/parts/qwen.h"

#include <algorithm>

namespace bitwright {

std::vector<std::int64_t> read_qwen_windows(const Config& config, int layers,
                                            std::int64_t first_sliding) {
  return read_windows(config, layers, config.flag("use_sliding_window").value_or(false),
                      config.count("max_window_layers", 0).value_or(first_sliding));
}

std::vector<bool> read_qwen_sparse_layers(const Config& config, int layers) {
  const std::int64_t step = config.count("decoder_sparse_step").value_or(1);
  const auto dense = config.counts("mlp_only_layers").value_or(std::vector<std::int64_t>{});
  std::vector<bool> sparse(layers);
  for (int layer = 0; layer < layers; ++layer)
    sparse[layer] = (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
  return sparse;
}

Blueprint qwen3_moe_decoder(const Config& config, Architecture model) {
  model.attention.norms = Attention::Norms::ByHead;
  const std::vector<bool> sparse = read_qwen_sparse_layers(config, model.layers);
  const Sublayer attention = attention_sublayer(model.attention, read_biases(config));
  Blueprint blueprint = build_decoder(model, [&](int layer) {
    return Sublayers{attention, sparse_or_dense(model, sparse[layer])};
  });
  blueprint.expert_layouts = {kListedExperts, kStackedExperts};
  return blueprint;
}

std::vector<gguf::Graph> qwen2_graphs(const Source& source) {
  gguf::Graph own{
      .name = "qwen2", .describe = describe_plain, .biases = {Kind::Query, Kind::Key, Kind::Value}};
  require_usual_heads(own, source.architecture());
  return {own, llama_graph()};
}

void configure_qwen2(mlx::Draft& draft) {
  set_decoder(
      draft,
      {.biases = {Kind::Query, Kind::Key, Kind::Value}, .head_dim = false, .dynamic_rope = true});
}

gguf::Graph qwen3_graph(const Source& source) {
  const bool dense = source.architecture().experts.count == 0;
  gguf::Graph graph{.name = dense ? "qwen3" : "qwen3moe",
                    .describe = describe_plain,
                    .biases = {Kind::Query, Kind::Key, Kind::Value},
                    .classifier = dense,
                    .rotates = true};
  require_plain_experts(graph, source.architecture());
  return graph;
}

std::vector<gguf::Graph> qwen3_graphs(const Source& source) { return {qwen3_graph(source)}; }

// vLLM matches a dense MLP's fused name only if mlp_only_layers has an entry.
void spell_out_qwen_experts(const Architecture& model, Json& config) {
  spell_out_experts(model, config, "num_experts");
  config.update({{"moe_intermediate_size", model.experts.each.width},
                 {"norm_topk_prob", model.experts.normalize},
                 {"decoder_sparse_step", 1},
                 {"mlp_only_layers", model.dense_layers()}});
}

}  // namespace bitwright
