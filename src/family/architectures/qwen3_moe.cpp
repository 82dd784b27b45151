#include <algorithm>

#include "family/experts.h"

namespace bitwright {
namespace {

Experts read_routing(const Config& config, int layers) {
  const std::int64_t width = config.count("moe_intermediate_size").value_or(768);
  Experts experts = read_experts(config, layers, width, {.count = 128, .used = 8});
  experts.normalize = config.flag("norm_topk_prob").value_or(false);
  const std::int64_t step = config.count("decoder_sparse_step").value_or(1);
  const auto dense = config.counts("mlp_only_layers").value_or(std::vector<std::int64_t>{});
  for (int layer = 0; layer < layers; ++layer) {
    experts.in_layer[layer] = (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
  }
  return experts;
}

}  // namespace

Blueprint qwen3_moe_blueprint(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 151936,
                                             .intermediate = 6144,
                                             .context = 32768,
                                             .kv_heads = 4,
                                             .hidden = 2048,
                                             .layers = 24});
  // Unlike in the dense Qwen families, every layer slides if one does.
  if (config.flag("use_sliding_window").value_or(false)) {
    model.windows.assign(model.layers, config.count_or_none("sliding_window", 4096));
  }
  model.experts = read_routing(config, model.layers);
  const bool biases = config.flag("attention_bias").value_or(false);
  Blueprint blueprint = layered_decoder(model, [&](int layer) {
    return joined(
        {attention_modules(biases, biases), head_norm_modules(), sparse_mlp_modules(model, layer)});
  });
  blueprint.expert_layouts = {kListedExperts, kStackedExperts};
  return blueprint;
}

}  // namespace bitwright
