// Gemma 4's decoder, before which a picture's patches pass one linear layer and no tower.

#include "family/parts/gemma4.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  return gemma4_decoder(config, read_gemma4(config, /*window=*/1024, /*context=*/262144));
}

// Neither mlx-lm nor vLLM has this decoder under its own name.
void become_gemma4(const Architecture& model, Json& config) {
  config.update({{"hidden_size_per_layer_input", 0}, {"max_position_embeddings", model.context}});
  if (const std::int64_t window = sliding_attention(model).window; window > 0)
    config["sliding_window"] = window;
}

TowerSizes tower_defaults() { return {"gemma4_unified_vision", 0, 0, 0, 0, 224, 16, 3}; }

void finish_projector(gguf::ProjectorDraft& draft) {
  using gguf::ProjectorTensor;
  draft.type = "gemma4uv";
  draft.since = gguf::Release::Newer;
  for (const auto& [stored, name] : {std::pair{"patch_ln1", "patch_norm.1"},
                                     {"patch_ln2", "patch_norm.2"},
                                     {"pos_norm", "patch_norm.3"},
                                     {"patch_dense", "patch_embd"},
                                     {"pos_embedding", "position_embd.weight"},
                                     {"vision_embedder", "v"}})
    draft.rename(stored, name);
  const std::int64_t side = draft.sizes.patch * draft.sizes.merge;
  for (const char* name : {"patch_norm.1.weight", "patch_norm.1.bias", "patch_embd.weight"}) {
    draft.replace(name, [side](const ProjectorTensor& patches) {
      if (patches.shape.back() != 3 * side * side)
        refuse("{} does not fit patches of {} pixels a side", patches.origin->name, side);
      return std::vector{gathered(patches, patches.shape,
                                  [side](std::int64_t i) { return colour_last(i, side * side); })};
    });
  }
  // From [places, x and y, width] to [x and y, places, width].
  draft.replace("position_embd.weight", [&](const ProjectorTensor& table) {
    const std::int64_t places = table.shape.front();
    const std::int64_t width = draft.sizes.hidden = table.shape.back();
    return std::vector{gathered(table, {2, places, width}, [=](std::int64_t i) {
      return (i / width % places * 2 + i / width / places) * width + i % width;
    })};
  });
}

// mlx-vlm derives none of these, and takes an absent audio_config for the default one.
void configure_tower(mlx::Draft& draft) {
  const TowerSizes sizes = read_tower_sizes(draft.source);
  draft.config["vision_config"]["model_patch_size"] = sizes.patch * sizes.merge;
  Json& audio = draft.config["audio_config"];
  if (audio.contains("audio_embed_dim")) audio["output_proj_dims"] = Json(audio["audio_embed_dim"]);
}

constexpr Wrapper kWrapper{.name = "gemma4_unified",
                           .decoder_type = "gemma4_unified_text",
                           .tied = true,
                           .placement = kInsideModel,
                           .tower_prefix = "model.",
                           .modules = {"vision_embedder", "embed_vision", "embed_audio"},
                           .tower_defaults = tower_defaults};

constexpr Formats kFormats{.gguf = gemma4_graphs,
                           .mlx = {configure_gemma4},
                           .alone = {"Gemma4ForCausalLM", "gemma4_text", become_gemma4},
                           .tower = {.gguf = finish_projector, .mlx = configure_tower}};

}  // namespace

extern constexpr Family kGemma4Unified{"Gemma 4 12B", "gemma4_unified_text", read, &kWrapper,
                                       &kFormats};

}  // namespace bitwright
