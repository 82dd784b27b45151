// A SigLIP tower before a Llama.

#include "target/formats.h"
#include "target/gguf/projector_tensors.h"
#include "target/mlx/vision.h"

namespace bitwright {
namespace {

TowerSizes tower_defaults() { return {"idefics3", 1152, 3072, 12, 16, 224, 32, 2}; }

void finish_projector(gguf::ProjectorDraft& draft) {
  draft.type = "idefics3";
  gguf::refuse_square_mlp(draft.sizes);
  draft.describe = [image = draft.sizes.image](gguf::Metadata& metadata, const Config& processor) {
    const Config size = processor.object("size").value_or(processor);
    metadata.add_count("clip.vision.preproc_image_size",
                       size.count("longest_edge").value_or(image));
  };
}

void configure_tower(mlx::Draft& draft) {
  if (draft.runtime == mlx::Runtime::Lm)
    refuse("mlx-lm has no idefics3 class; use --runtime mlx-vlm, or --vision strip");
  const Attention& attention = draft.model.attention;
  require_of_vlm(draft, draft.source.family().name == "llama", "a decoder other than Llama");
  require_of_vlm(draft, attention.width * attention.heads == draft.model.hidden, "this head_dim");
  require_of_vlm(draft, attention.rope.scaling == Rope::Scaling::None, "rope scaling");
  set_tower_sizes(draft);
}

constexpr Wrapper kWrapper{.name = "idefics3",
                           .decoder_type = "llama",
                           .placement = {.decoder = "model.text_model."},
                           .tower_prefix = "model.",
                           .modules = {"vision_model", "connector"},
                           .tower_defaults = tower_defaults};

constexpr Formats kFormats{.tower = {.gguf = finish_projector,
                                     .mlx = configure_tower,
                                     .mlx_decoder = "language_model.",
                                     .mlx_vlm_ties = false}};

}  // namespace

extern constexpr Family kIdefics3{"Idefics3, SmolVLM", "", nullptr, &kWrapper, &kFormats};

}  // namespace bitwright
