#pragma once

// What Qwen's vision models share: a tower whose patches span two frames, and a rope with three
// positions.

#include "family/parts/qwen.h"
#include "target/gguf/projector_tensors.h"
#include "target/mlx/vision.h"

namespace bitwright {

/// Of Qwen3-VL and later.
constexpr Wrapper qwen_wrapper(std::string_view name, std::string_view decoder_type,
                               TowerSizes (*tower_defaults)()) {
  return {.name = name,
          .decoder_type = decoder_type,
          .placement = kInsideModel,
          .tower_prefix = "model.",
          .modules = {"visual"},
          .tower_defaults = tower_defaults};
}

TowerSizes qwen_tower(std::string name, std::vector<std::int64_t> tapped_layers = {});

void finish_qwen_projector(gguf::ProjectorDraft& draft);
void configure_qwen_tower(mlx::Draft& draft);

inline constexpr TowerFormats kQwenTower{.gguf = finish_qwen_projector,
                                         .mlx = configure_qwen_tower,
                                         .mlx_prefix = {"visual", "vision_tower"}};

/// Qwen3-VL's, with experts or without; and Qwen3's if the tower is left out.
std::vector<gguf::Graph> qwen3_vl_graphs(const Source& source);

/// For Standalone::convert. On text the three positions are one, so the decoder is a plain Qwen
/// with other defaults.
void drop_picture_positions(const Architecture& model, Json& config);

}  // namespace bitwright
