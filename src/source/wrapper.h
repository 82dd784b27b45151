#pragma once

// A vision model wraps a decoder and a tower, which turns pictures into the decoder's inputs. No
// pass runs the tower, so its tensors have names and no roles.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/safetensors.h"
#include "source/low_rank.h"

namespace bitwright {

/// Where a checkpoint keeps its decoder and its head.
struct Placement {
  std::string_view decoder = "model.";
  std::string_view head = "lm_head.weight";
};

/// The two placements of a vision model's decoder.
inline constexpr Placement kInsideModel{.decoder = "model.language_model."};
inline constexpr Placement kOutsideModel{.decoder = "language_model.model.",
                                         .head = "language_model.lm_head.weight"};

/// A `vision_config`, with the defaults of transformers resolved. Runtimes have others.
struct TowerSizes {
  std::string name;  ///< the model_type that mlx-vlm knows it by
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t image = 0;  ///< the side of a picture, in pixels
  std::int64_t patch = 0;
  std::int64_t merge = 0;  ///< patches along the side of one of the decoder's tokens
  double norm_epsilon = 1e-6;
  std::string activation = "gelu_pytorch_tanh";
  std::vector<std::int64_t> tapped_layers;  ///< whose outputs also go to the decoder's first layers
};

struct Wrapper {
  std::string_view name;          ///< its model_type
  std::string_view decoder_type;  ///< where text_config names none
  bool tied = false;              ///< where neither config says
  Placement placement;            ///< in published checkpoints
  std::string_view tower_prefix;  ///< what those put before a TowerTensor's name

  /// The modules that make the tower. Unused entries are empty.
  std::array<std::string_view, 4> modules;

  /// What published checkpoints have between the first of those and its parts; transformers may
  /// not.
  std::string_view inner;
  TowerSizes (*tower_defaults)() = nullptr;
  bool may_be_flat = false;  ///< the decoder's keys may lie beside vision_config
};

/// Whether a stored tensor of this name is part of the tower.
bool is_in_tower(const Wrapper& wrapper, std::string_view name);

struct TowerTensor {
  std::string name;  ///< as published, from its module on: "visual.merger.norm.weight"
  const StoredTensor* stored = nullptr;
  LowRank update;  ///< with the first axis as rows

  /// Refuses a NaN. An infinity may be the bound of a range.
  [[nodiscard]] std::vector<float> read() const;
};

/// In the order of their stored names. Refuses one that does not hold floats.
std::vector<TowerTensor> tower_tensors(const Wrapper& wrapper, const Checkpoint& checkpoint);

}  // namespace bitwright
