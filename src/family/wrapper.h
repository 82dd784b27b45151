#pragma once

// A vision model wraps a decoder and a tower, which turns pictures into the decoder's inputs. No
// pass runs the tower, so its tensors have names and no roles.

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/safetensors.h"
#include "family/low_rank.h"

namespace bitwright {

/// Where a checkpoint keeps its decoder and its head.
struct Placement {
  std::string_view decoder = "model.";
  std::string_view head = "lm_head.weight";
};

struct Wrapper {
  std::string_view model_type;
  std::string_view decoder_type;  ///< where text_config names none
  bool tied = false;              ///< where neither config says
  Placement placement;            ///< in published checkpoints
  std::string_view tower_prefix;  ///< what those put before a TowerTensor's name

  /// The modules that make the tower. Unused entries are empty.
  std::array<std::string_view, 4> modules;

  /// What published checkpoints have between the first of those and its parts; transformers may
  /// not.
  std::string_view inner;
};

std::span<const Wrapper> wrappers();

/// Null unless `model_type` is a wrapper's.
const Wrapper* find_wrapper(std::string_view model_type);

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
