#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "family/architecture.h"
#include "family/weights.h"

namespace bitwright {

/// Matrices that read one input.
struct Stage {
  std::vector<Role> readers;

  /// The matrix whose rows scale that input's channels, if it is not the block's norm.
  std::optional<Role> producer;
};

/// What a branch computes between its stages.
enum class Mixer : std::uint8_t { Attention, LatentAttention, Mlp };

/// A path from the normed stream back into the stream. The first stage reads the normed stream, and
/// the last has one matrix, whose output is added to the stream.
struct Branch {
  Mixer mixer = Mixer::Mlp;
  int layer = 0;
  int expert = -1;
  std::vector<Stage> stages;
  std::vector<Role> norms;  ///< and other tensors that belong to no stage, where the model has them
  std::vector<Role> float_readers;  ///< never run or rounded, but they read the normed stream

  [[nodiscard]] Role role(Kind kind) const {
    return {.layer = layer, .kind = kind, .expert = expert};
  }
  [[nodiscard]] Role writer() const { return stages.back().readers.front(); }
};

/// Half a layer: stream += sum over branches of branch(norm(stream)).
struct Block {
  int index = 0;  ///< in blocks_of
  int layer = 0;
  Role norm;
  std::optional<Role> router;
  std::vector<Branch> branches;
};

std::vector<Block> blocks_of(const Architecture& architecture, const Weights& weights);

}  // namespace bitwright
