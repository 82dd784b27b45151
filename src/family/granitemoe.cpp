// Granite with experts. A softmax over the chosen experts equals one over all, normalized.

#include "family/parts/granite.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_granite(config);
  model.experts = read_experts(config, model.mlp.width);
  const Sublayer attention = attention_sublayer(model.attention, read_biases(config));
  Blueprint blueprint = build_decoder(
      model, [&](int /*layer*/) { return Sublayers{attention, expert_sublayer(model.experts)}; });
  blueprint.expert_layouts = {kGraniteExperts.begin(), kGraniteExperts.end()};
  return blueprint;
}

constexpr Formats kFormats{
    .tokenizer = kGraniteTokenizer,
    .gguf = granite_graphs,
    .mlx = {.configure = configure_granite, .experts = "block_sparse_moe.switch_mlp"},
    .spell_out = spell_out_granite};

}  // namespace

extern constexpr Family kGraniteMoe{"Granite 3 MoE", "granitemoe", read, nullptr, &kFormats};

}  // namespace bitwright
