#include "family/parts/lfm.h"
#include "target/names.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_lfm(config, /*hidden=*/2048, /*intermediate=*/7168);
  model.experts = read_experts(config, config.count("moe_intermediate_size").value_or(1792),
                               {.count = 32, .used = 4});
  model.experts.scoring = Experts::Scoring::Sigmoid;
  model.experts.normalize = config.flag("norm_topk_prob").value_or(true);
  model.experts.multiplier = config.positive("routed_scaling_factor").value_or(1);
  Blueprint blueprint = lfm_decoder(config, model, config.count_or_none("num_dense_layers", 2));
  blueprint.expert_layouts = {{.router = "feed_forward.gate.weight",
                               .gate = "feed_forward.experts.{}.w1.weight",
                               .up = "feed_forward.experts.{}.w3.weight",
                               .down = "feed_forward.experts.{}.w2.weight"},
                              {.router = "feed_forward.gate.weight",
                               .gate = "feed_forward.experts.gate_up_proj",
                               .down = "feed_forward.experts.down_proj"}};
  if (config.flag("use_expert_bias").value_or(true))
    blueprint.router_biases = {"feed_forward.expert_bias"};
  return blueprint;
}

void describe(gguf::Keys& keys) {
  keys.count("leading_dense_block_count", keys.model.leading_dense_layers());
  keys.count("expert_gating_func", 2);
  describe_lfm(keys);
}

std::vector<gguf::Graph> graphs(const Source& source) {
  const Architecture& model = source.architecture();
  gguf::Graph graph = lfm_graph("lfm2moe", model);
  graph.describe = describe;
  graph.biases = {Kind::Router};
  graph.require(model.experts.normalize, "norm_topk_prob = false");
  graph.require(model.experts.multiplier == 1, "a routed_scaling_factor other than 1");
  for (int layer = model.leading_dense_layers(); layer < model.layers; ++layer) {
    if (source.has(bias_of({layer, Kind::Router}))) continue;
    graph.constants.push_back(
        {fmt::format("blk.{}.exp_probs_b.bias", layer), std::vector<float>(model.experts.count)});
  }
  return {graph};
}

void configure(mlx::Draft& draft) {
  configure_lfm(draft);
  draft.config["use_expert_bias"] = !draft.source.blueprint().router_biases.empty();
}

void place(const Source& /*source*/, Role role, Place& place) {
  if (place.name.starts_with("feed_forward.w")) place.name = projection_name("feed_forward", role);
}

void spell_out(const Architecture& model, Json& config) {
  spell_out_experts(model, config, "num_experts");
  config.erase("tie_embedding");
  config.update({{"moe_intermediate_size", model.experts.each.width},
                 {"norm_topk_prob", model.experts.normalize},
                 {"num_dense_layers", model.leading_dense_layers()}});
}

constexpr Formats kFormats{
    .gguf = graphs, .mlx = {configure, place, "feed_forward.switch_mlp"}, .spell_out = spell_out};

}  // namespace

extern constexpr Family kLfm2Moe{"LFM2 MoE", "lfm2_moe", read, nullptr, &kFormats};

}  // namespace bitwright
