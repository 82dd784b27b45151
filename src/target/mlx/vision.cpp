#include "target/mlx/vision.h"

#include "source/tower.h"
#include "target/folder_config.h"
#include "target/formats.h"

namespace bitwright::mlx {

Places decoder_places(const Source& source, Runtime runtime) {
  constexpr std::string_view kHeadName = "language_model.lm_head.weight";
  const bool alone = source.tower().empty();
  if (alone && runtime == Runtime::Lm && !formats_of(source).mlx.always_wrapped)
    return mlx_places(source);
  const TowerFormats outer = alone ? TowerFormats{} : tower_formats_of(source);
  Places places = mlx_places(source, {outer.mlx_decoder, kHeadName});
  if (runtime == Runtime::Vlm && !outer.mlx_vlm_ties && source.architecture().tied)
    places.at(kEmbedding).twin = kHeadName;
  return places;
}

Json with_tower(const Source& source, Runtime runtime, const Json& decoder, Progress& progress) {
  if (source.tower().empty()) return decoder;
  Draft draft{source, source.architecture(), runtime, progress, enclosed_config(source, decoder)};
  draft.config["vocab_size"] = draft.model.vocabulary;
  Json& tower = draft.config["vision_config"];
  if (!tower.is_object()) tower = Json::object();
  tower["model_type"] = read_tower_sizes(source).name;
  if (const auto configure = tower_formats_of(source).mlx) configure(draft);
  return std::move(draft.config);
}

void require_of_vlm(const Draft& draft, bool holds, std::string_view feature) {
  if (holds || draft.runtime != Runtime::Vlm) return;
  refuse("mlx-vlm's {} class does not support {}; use --vision strip", draft.source.wrapper()->name,
         feature);
}

void set_tower_sizes(Draft& draft) {
  const TowerSizes sizes = read_tower_sizes(draft.source);
  draft.config["vision_config"].update({{"hidden_size", sizes.hidden},
                                        {"intermediate_size", sizes.intermediate},
                                        {"patch_size", sizes.patch},
                                        {"num_hidden_layers", sizes.layers},
                                        {"num_attention_heads", sizes.heads},
                                        {"image_size", sizes.image}});
}

}  // namespace bitwright::mlx
