// Small models give each layer an input of its own; a large one has experts beside its MLPs.

#include "family/parts/gemma4.h"

#include "family/parts/experts.h"

namespace bitwright {
namespace {

Experts read_routing(const Config& config) {
  const auto width = config.count("moe_intermediate_size");
  const auto used = config.count("top_k_experts");
  if (!width || !used)
    config.reject("enable_moe_block needs moe_intermediate_size and top_k_experts");
  Experts experts = read_experts(config, *width, {.count = 128, .used = *used});
  experts.each.activation = Activation::GeluTanh;
  return experts;
}

// The dense MLP stays, and each of the two has its own norms.
void add_experts_beside(Sublayer& mlp, const Experts& experts) {
  mlp.block.paths.front().post_norm = Role{.kind = Kind::DensePostNorm};
  mlp.block.paths.push_back({.norm = Role{.kind = Kind::ExpertNorm},
                             .experts = experts,
                             .router_norm = Role{.kind = Kind::RouterNorm},
                             .post_norm = Role{.kind = Kind::ExpertPostNorm}});
  mlp.modules.insert(mlp.modules.end(), {{"pre_feedforward_layernorm_2", {Kind::ExpertNorm}},
                                         {"router.scale", {Kind::RouterNorm}},
                                         {"router.per_expert_scale", {Kind::ExpertScales}},
                                         {"post_feedforward_layernorm_1", {Kind::DensePostNorm}},
                                         {"post_feedforward_layernorm_2", {Kind::ExpertPostNorm}}});
}

Sublayer own_input(std::int64_t width) {
  return {{.paths = {{.mixer = LayerInput{width}}}, .post_norm = Role{.kind = Kind::LayerPostNorm}},
          {{"per_layer_input_gate", {Kind::LayerGate}},
           {"per_layer_projection", {Kind::LayerOutput}},
           {"post_per_layer_input_norm", {Kind::LayerPostNorm}}}};
}

Blueprint read(const Config& config) {
  Gemma4 gemma = read_gemma4(config, /*window=*/512, /*context=*/131072);
  Architecture& model = gemma.model;
  model.layer_input = config.count_or_none("hidden_size_per_layer_input", 256);
  if (model.layer_input > 0 &&
      config.count("vocab_size_per_layer_input").value_or(262144) != model.vocabulary) {
    config.reject("a vocab_size_per_layer_input other than vocab_size is not supported");
  }
  if (config.flag("enable_moe_block").value_or(false)) model.experts = read_routing(config);
  Blueprint blueprint = gemma4_decoder(config, gemma, [&](Sublayers& layer) {
    if (model.experts.count > 0) add_experts_beside(layer.back(), model.experts);
    if (model.layer_input > 0) layer.push_back(own_input(model.layer_input));
  });
  if (model.layer_input > 0) {
    blueprint.outside_layers = {{"embed_tokens_per_layer", {Kind::LayerEmbedding}},
                                {"per_layer_model_projection", {Kind::LayerInputProjection}},
                                {"per_layer_projection_norm", {Kind::LayerInputNorm}}};
  }
  blueprint.expert_layouts = {{.router = "router.proj.weight",
                               .gate = "experts.gate_up_proj",
                               .down = "experts.down_proj"}};
  return blueprint;
}

void spell_out(const Architecture& model, Json& config) {
  spell_out_experts(model, config, "num_experts");
}

TowerSizes tower_defaults() { return {"gemma4_vision", 768, 3072, 16, 12, 224, 16, 3}; }

void finish_projector(gguf::ProjectorDraft& draft) {
  draft.type = "gemma4v";
  draft.progress.warn(
      "llama.cpp b9222 applies this tower's last norm after its projection and not before, so "
      "each token of a picture differs from the source's by a factor");
  const std::int64_t side = draft.sizes.patch;
  draft.replace("v.patch_embd.weight", [side](const gguf::ProjectorTensor& patches) {
    if (patches.shape.back() != 3 * side * side)
      refuse("{} does not fit a patch_size of {}", patches.origin->name, side);
    return std::vector{gathered(patches, {patches.shape[0], 3, side, side},
                                [side](std::int64_t i) { return colour_last(i, side * side); })};
  });
}

constexpr Wrapper kWrapper{
    .name = "gemma4",
    .decoder_type = "gemma4_text",
    .tied = true,
    .placement = kInsideModel,
    .tower_prefix = "model.",
    .modules = {"vision_tower", "embed_vision", "audio_tower", "embed_audio"},
    .tower_defaults = tower_defaults};

constexpr Formats kFormats{.gguf = gemma4_graphs,
                           .mlx = {.configure = configure_gemma4, .experts = "experts.switch_glu"},
                           .spell_out = spell_out,
                           .alone = {"Gemma4ForCausalLM"},
                           .tower = {.gguf = finish_projector, .mlx = mlx::set_tower_sizes}};

}  // namespace

extern constexpr Family kGemma4{"Gemma 4", "gemma4_text", read, &kWrapper, &kFormats};

}  // namespace bitwright
