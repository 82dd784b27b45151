#include <cmath>

#include "family/parts/gemma.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Gemma gemma = read_gemma(config, {.vocabulary = 262208, .layers = 26, .window = 4096});
  gemma.model.attention.scale = gemma.sliding.scale =
      1 / std::sqrt(config.positive("query_pre_attn_scalar").value_or(256));
  Blueprint blueprint = build_decoder(gemma.model, [&](int layer) {
    return with_post_norms(attention_sublayer(gemma.attention_in(layer), read_biases(config)),
                           mlp_sublayer(gemma.model.mlp));
  });
  blueprint.centred_norms = true;
  return blueprint;
}

void describe(gguf::Keys& keys) {
  add_window_and_cap(keys);
  keys.count("attention.sliding_window_pattern", full_attention_period(keys.model).value_or(0));
  add_two_ropes(keys);
}

std::vector<gguf::Graph> graphs(const Source& source) {
  const Architecture& model = source.architecture();
  const Attention& attention = model.attention;
  gguf::Graph graph = windowed_graph("gemma3", describe, model);
  graph.require(attention.rope.scaling == Rope::Scaling::None ||
                    attention.rope.scaling == Rope::Scaling::Linear,
                "this rope scaling");
  graph.require(full_attention_period(model).has_value(), "these layer_types");
  // llama.cpp reads no key for this. It knows the one model that differs by its depth.
  const std::int64_t scalar = model.layers == 62 ? model.hidden / attention.heads : attention.width;
  graph.require(std::abs(attention.scale * std::sqrt(scalar) - 1) <= 1e-6,
                fmt::format("a query_pre_attn_scalar other than {}", scalar));
  return {graph};
}

void configure(mlx::Draft& draft) {
  const Architecture& model = draft.model;
  const Attention& sliding = sliding_attention(model);
  set_decoder(draft, {.windows = mlx::Abilities::Windows::Own});
  set_layer_windows(draft);
  mlx::require(model.logits_cap == 0, "its gemma3 class ignores final_logit_softcapping");
  mlx::require(sliding.window == 0 || sliding.rope.scaling == Rope::Scaling::None,
               "it scales no window's rope");
  if (Json& scalar = draft.config["query_pre_attn_scalar"]; scalar.is_null())
    scalar = std::llround(1 / std::pow(model.attention.scale, 2));
  draft.config.update({{"rope_global_base_freq", model.attention.rope.theta},
                       {"rope_local_base_freq", sliding.rope.theta},
                       {"sliding_window_pattern", period_for_mlx(model)}});
}

TowerSizes tower_defaults() { return {"siglip_vision_model", 768, 3072, 12, 12, 224, 16}; }

void finish_projector(gguf::ProjectorDraft& draft) {
  draft.type = "gemma3";
  gguf::refuse_square_mlp(draft.sizes);
  draft.replace("mm.soft_emb_norm.weight", [](gguf::ProjectorTensor norm) {
    norm.values = [origin = norm.origin] {
      std::vector<float> values = origin->read();
      ValueMap{.centre = 1}.from_stored(values);
      return values;
    };
    return std::vector{norm};
  });
}

void configure_tower(mlx::Draft& draft) {
  require_of_vlm(draft, draft.model.tied, "a head of its own");
  set_tower_sizes(draft);
  if (draft.config.contains("mm_tokens_per_image"))
    draft.config["text_config"]["mm_tokens_per_image"] = Json(draft.config["mm_tokens_per_image"]);
}

constexpr Wrapper kWrapper{.name = "gemma3",
                           .decoder_type = "gemma3_text",
                           .tied = true,
                           .placement = kOutsideModel,
                           .modules = {"vision_tower", "multi_modal_projector"},
                           .inner = "vision_model.",
                           .tower_defaults = tower_defaults};

constexpr Formats kFormats{
    .tokenizer = {"GemmaTokenizer"},
    .gguf = graphs,
    .mlx = {configure},
    .alone = {"Gemma3ForCausalLM"},
    .tower = {.gguf = finish_projector,
              .mlx = configure_tower,
              .mlx_vlm_ties = false,
              .stays_float = "transformers fails to load a quantized SigLIP"}};

}  // namespace

extern constexpr Family kGemma3{"Gemma 3", "gemma3_text", read, &kWrapper, &kFormats};

}  // namespace bitwright
