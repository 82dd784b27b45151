#include "target/mlx/vision.h"

#include "base/error.h"
#include "base/json.h"
#include "family/tower.h"
#include "target/folder_config.h"

namespace bitwright {
namespace {

constexpr std::string_view kHeadName = "language_model.lm_head.weight";

bool is_wrapped_by(const Source& source, std::string_view model_type) {
  return !source.tower().empty() && source.wrapper()->model_type == model_type;
}

// What the decoder has and mlx-vlm's class for it does not compute; empty if nothing.
std::string_view beyond_mlx_vlm(const Source& source) {
  const Architecture& model = source.architecture();
  const Rope::Scaling scaling = model.rope.scaling;
  if (is_wrapped_by(source, "gemma3") && !model.tied) return "a head of its own";
  if (is_wrapped_by(source, "idefics3")) {
    if (model.model_type != "llama") return "a decoder other than Llama";
    if (model.head_dim * model.heads != model.hidden) return "this head_dim";
    if (scaling != Rope::Scaling::None) return "rope scaling";
  }
  if (model.model_type == "mistral" && scaling != Rope::Scaling::None &&
      scaling != Rope::Scaling::Linear) {
    return "this rope scaling";
  }
  return "";
}

void describe_tower(const Source& source, Json& config) {
  const TowerSizes sizes = read_tower_sizes(source);
  Json& own = config["vision_config"];
  if (!own.is_object()) own = Json::object();
  own["model_type"] = sizes.model_type;
  own.update({{"hidden_size", sizes.hidden},
              {"intermediate_size", sizes.intermediate},
              {"patch_size", sizes.patch}});
  if (source.architecture().rope.sections.empty()) {
    own.update({{"num_hidden_layers", sizes.layers},
                {"num_attention_heads", sizes.heads},
                {"image_size", sizes.image}});
  } else {
    own.update({{"depth", sizes.layers},
                {"num_heads", sizes.heads},
                {"deepstack_visual_indexes", sizes.tapped_layers}});
  }

  if (is_wrapped_by(source, "gemma3") && config.contains("mm_tokens_per_image")) {
    config["text_config"]["mm_tokens_per_image"] = Json(config["mm_tokens_per_image"]);
  }
}

}  // namespace

Places decoder_places(const Source& source, MlxRuntime runtime) {
  // Qwen3.5 has only the class of its vision model, which runs without the tower too.
  if (source.tower().empty() && runtime == MlxRuntime::Lm &&
      source.architecture().delta.key_heads == 0) {
    return mlx_places(source);
  }
  const bool flat = is_wrapped_by(source, "idefics3");
  Places places =
      mlx_places(source, {flat ? "language_model." : "language_model.model.", kHeadName});
  const bool cannot_tie = runtime == MlxRuntime::Vlm && (flat || is_wrapped_by(source, "gemma3"));
  if (cannot_tie && source.architecture().tied) places.at(kEmbedding).twin = kHeadName;
  return places;
}

Json with_tower(const Source& source, MlxRuntime runtime, const Json& decoder) {
  if (source.tower().empty()) return decoder;
  if (runtime == MlxRuntime::Lm && is_wrapped_by(source, "idefics3")) {
    refuse("mlx-lm has no idefics3 class; use --runtime mlx-vlm, or --vision strip");
  }
  if (const std::string_view reason = beyond_mlx_vlm(source);
      runtime == MlxRuntime::Vlm && !reason.empty()) {
    refuse("mlx-vlm's {} class does not support {}; use --vision strip",
           source.wrapper()->model_type, reason);
  }
  Json config = enclosed_config(source, decoder);
  config["vocab_size"] = source.architecture().vocabulary;
  describe_tower(source, config);
  return config;
}

}  // namespace bitwright
