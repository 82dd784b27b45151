// Pixtral's tower, before any decoder of Mistral's.

#include "family/parts/llama.h"
#include "target/gguf/projector_tensors.h"
#include "target/mlx/vision.h"

namespace bitwright {
namespace {

TowerSizes tower_defaults() { return {"pixtral", 1024, 4096, 24, 16, 1024, 16, 2, 1e-5, "gelu"}; }

// The tower puts this token's embedding between the rows of a picture.
gguf::ProjectorTensor row_break(const Source& source, const Tokenizer& tokenizer) {
  const std::optional<TokenId> id = tokenizer.find("[IMG_BREAK]");
  const Shape table = source.shape(kEmbedding);
  if (!id || *id >= table.rows) refuse("the tower needs the token [IMG_BREAK]; use --vision strip");
  return {"v.token_embd.img_break", {table.cols}, [&source, table, row = *id] {
            std::vector<float> values(table.cols);
            source.read(kEmbedding, row, values);
            return values;
          }};
}

void finish_projector(gguf::ProjectorDraft& draft) {
  draft.type = "pixtral";
  pair_adjacent_rows(draft);
  draft.tensors.push_back(row_break(draft.source, draft.tokenizer));
}

void configure_tower(mlx::Draft& draft) {
  const Rope::Scaling scaling = draft.model.attention.rope.scaling;
  require_of_vlm(draft,
                 draft.source.family().name != "mistral" || scaling == Rope::Scaling::None ||
                     scaling == Rope::Scaling::Linear,
                 "this rope scaling");
  set_tower_sizes(draft);
}

constexpr Wrapper kWrapper{.name = "mistral3",
                           .decoder_type = "mistral",
                           .tied = true,
                           .placement = kOutsideModel,
                           .modules = {"vision_tower", "multi_modal_projector"},
                           .tower_defaults = tower_defaults};

constexpr Formats kFormats{.tokenizer = kMistralTokenizer,
                           .tower = {.gguf = finish_projector,
                                     .mlx = configure_tower,
                                     .mlx_prefix = {"vision_tower", "vision_tower.vision_model"}}};

}  // namespace

extern constexpr Family kMistral3{"Mistral Small 3 and 4, with pictures", "", nullptr, &kWrapper,
                                  &kFormats};

}  // namespace bitwright
