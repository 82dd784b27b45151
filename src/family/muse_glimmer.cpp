// Gemma's norms on both sides, with gated attention, norms that have no weights on the embedding,
// the queries and the keys, and no rope in the layers that see everything.

#include <cmath>

#include "family/parts/gemma.h"
#include "family/parts/rope.h"
#include "source/tower.h"
#include "target/compressed/runtime_limits.h"
#include "target/mlx/rope.h"

namespace bitwright {
namespace {

constexpr double kUsualPostNormEpsilon = 1e-8;

Architecture read_model(const Config& config) {
  expect_text(config, "hidden_activation", "silu");
  expect_flag(config, "attention_bias", false);
  expect_flag(config, "tie_word_embeddings", false);
  Architecture model = read_decoder(config, {.vocabulary = 202048,
                                             .intermediate = 19968,
                                             .context = 131072,
                                             .kv_heads = 2,
                                             .head_dim = 128,
                                             .hidden = 6656,
                                             .layers = 52,
                                             .norm_epsilon = 1e-5});
  model.normed_embedding = true;
  model.post_norm_epsilon = config.positive("post_norm_eps").value_or(kUsualPostNormEpsilon);
  model.logits_divisor = 1 / config.positive("output_multiplier").value_or(0.19611613513818404);
  model.logits_cap = config.positive("final_logit_softcapping").value_or(20);
  model.attention.norms = Attention::Norms::Unweighted;
  model.attention.gate = Attention::Gate::Sigmoid;
  model.attention.scale *= config.positive("qk_scale_factor").value_or(3.87);
  return model;
}

// By default the last layer, and every fourth before it, has neither a window nor a rope.
Blueprint read(const Config& config) {
  const Architecture model = read_model(config);
  const double theta = model.attention.rope.theta;
  const auto is_usual = [&](int layer) { return (model.layers - 1 - layer) % 4 != 0; };
  const bool listed = config.texts("layer_types").has_value();
  const std::vector<bool> slides = read_layer_pattern(config, model.layers, "sliding_attention", 1);
  const auto thetas = config.numbers("layer_rope_theta");
  Blueprint blueprint = build_decoder(model, [&](int layer) {
    if (thetas && (std::ssize(*thetas) != model.layers ||
                   ((*thetas)[layer] != 0 && (*thetas)[layer] != theta)))
      config.reject("layer_rope_theta must be rope_theta or 0 for each layer");
    Attention attention = model.attention;
    attention.turns = thetas ? (*thetas)[layer] != 0 : is_usual(layer);
    if (listed ? slides[layer] : is_usual(layer))
      attention.window = config.count("sliding_window").value_or(2048);
    return with_post_norms(attention_sublayer(attention), mlp_sublayer(model.mlp));
  });
  blueprint.centred_norms = blueprint.plain_final_norm = true;
  return blueprint;
}

void describe(gguf::Keys& keys) {
  const std::vector<std::int64_t> windows = keys.model.windows();
  add_window_and_cap(keys);
  keys.real("logit_scale", 1 / keys.model.logits_divisor);
  keys.flags("attention.sliding_window_pattern", {windows.begin(), windows.end()});
  add_rope(keys);
}

std::vector<gguf::Graph> graphs(const Source& source) {
  const Architecture& model = source.architecture();
  const std::int64_t width = model.attention.width;
  const auto gain = static_cast<float>(model.attention.scale * std::sqrt(width));
  gguf::Graph graph = windowed_graph("muse-glimmer", describe, model);
  graph.since = gguf::Release::Newer;
  graph.adjacent_pairs = true;
  graph.require(model.post_norm_epsilon == kUsualPostNormEpsilon, "this post_norm_eps");
  graph.require(sliding_attention(model).window > 0, "a model without windows");
  for (int layer = 0; layer < model.layers; ++layer) {
    const Attention& own = model.attention_in(layer);
    graph.require(own.turns == (own.window > 0), "rope in other layers than those with a window");
    graph.constants.push_back(
        {fmt::format("blk.{}.attn_q_norm.weight", layer), std::vector(width, gain)});
    graph.constants.push_back(
        {fmt::format("blk.{}.attn_k_norm.weight", layer), std::vector(width, 1.0F)});
  }
  return {graph};
}

void configure(mlx::Draft& draft) {
  const Architecture& model = draft.model;
  set_decoder(draft, {.scaled_rope = false, .windows = mlx::Abilities::Windows::Own});
  set_layer_windows(draft);
  mlx::require(std::ranges::count(model.windows(), 0) > 0, "it needs full attention in some layer");
  draft.config["rope_parameters"] = mlx::rope_parameters(model.attention.rope);
  Json& thetas = draft.config["layer_rope_theta"] = Json::array();
  for (int layer = 0; layer < model.layers; ++layer)
    thetas.push_back(model.attention_in(layer).turns ? model.attention.rope.theta : 0);
  if (draft.source.tower().empty()) draft.config["model_type"] = "muse_glimmer";
}

void serve(Serving& serving) {
  if (serving.source.tower().empty())
    refuse("transformers has no class for this decoder without its tower; drop --vision strip");
}

TowerSizes tower_defaults() {
  return {"muse_glimmer_vision", 1536, 8960, 50, 16, 896, 14, 2, 1e-5, "gelu"};
}

// A picture is repeated over a patch's frames, so their weights add up.
std::vector<gguf::ProjectorTensor> with_frames_summed(gguf::ProjectorTensor patches,
                                                      std::int64_t side) {
  const std::int64_t frame = 3 * side * side;
  const std::int64_t cols = patches.shape.back();
  if (cols % frame != 0) refuse("{} does not fit a patch_size of {}", patches.origin->name, side);
  patches.shape = {patches.shape.front(), 3, side, side};
  patches.values = [=, origin = patches.origin] {
    const std::vector<float> stored = origin->read();
    std::vector<float> sums(stored.size() / cols * frame);
    for (std::int64_t i = 0; i < std::ssize(stored); ++i)
      sums[i / cols * frame + i % frame] += stored[i];
    return sums;
  };
  return {patches};
}

// llama.cpp and mlx-vlm apply GELU whatever the config says.
void check_activations(const Source& source) {
  if (read_tower_sizes(source).activation != "gelu" ||
      source.whole_config().value("projector_hidden_act", Json("gelu")) != "gelu")
    refuse("the tower's hidden_act and projector_hidden_act must be gelu here; use --vision strip");
}

void check_tower(const gguf::ProjectorDraft& draft) {
  check_activations(draft.source);
  std::vector<std::string> warnings;
  const Config whole(draft.source.whole_config(), "config.json", warnings);
  const Config tower = whole.object("vision_config").value_or(whole);
  bool fits = tower.count("merge_size").value_or(2) == 2 &&
              tower.count("pos_emb_height") == tower.count("pos_emb_width") &&
              rope_settings(tower).value_or(tower).positive("rope_theta").value_or(1e4) == 1e4;
  const auto types = tower.texts("layer_types").value_or(std::vector<std::string>{});
  for (std::size_t layer = 1; layer <= types.size(); ++layer)
    fits =
        fits && (types[layer - 1] == "full_attention") == (layer % 4 == 0 || layer == types.size());
  if (!fits)
    refuse(
        "llama.cpp does not support this tower's merge_size, positions or layer_types; use "
        "--vision strip");
}

void finish_projector(gguf::ProjectorDraft& draft) {
  check_tower(draft);
  draft.type = "muse-glimmer";
  draft.since = gguf::Release::Newer;
  for (const auto& [stored, name] : {std::pair{"v.layers.", "v.blk."},
                                     {"patch_embedder.patch_embedding", "patch_embd"},
                                     {"v.ln_post", "v.post_ln"},
                                     {"vision_adapter.fc1", "mm.0"},
                                     {"vision_adapter.fc2", "mm.1"},
                                     {"vision_projection", "mm.2"}})
    draft.rename(stored, name);
  pair_adjacent_rows(draft);
  draft.replace("v.patch_embd.weight", [&](const gguf::ProjectorTensor& patches) {
    return with_frames_summed(patches, draft.sizes.patch);
  });
}

constexpr Wrapper kWrapper{.name = "muse_glimmer",
                           .decoder_type = "muse_glimmer_text",
                           .placement = kInsideModel,
                           .tower_prefix = "model.",
                           .modules = {"vision_tower", "vision_adapter", "vision_projection"},
                           .tower_defaults = tower_defaults};

constexpr Formats kFormats{
    .gguf = graphs,
    .mlx = {configure},
    .serve = serve,
    .tower = {.gguf = finish_projector,
              .mlx = [](mlx::Draft& draft) { check_activations(draft.source); },
              .stays_float = "vLLM loads it no other way"}};

}  // namespace

extern constexpr Family kMuseGlimmer{"Muse Glimmer", "muse_glimmer_text", read, &kWrapper,
                                     &kFormats};

}  // namespace bitwright
