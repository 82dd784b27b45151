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

  /// The matrix whose rows scale that input's channels, if it is not the path's norm.
  std::optional<Role> producer;
};

/// What a branch computes between its stages.
enum class Mixer : std::uint8_t { Attention, LatentAttention, Delta, Mlp, LayerInput };

/// Names a tensor, with a row for each token, that passes a block by: the keys and values that
/// later layers share, or a layer's own input.
using SideKey = Role;

/// A way from the normed stream back into the stream. The first stage reads the normed stream, and
/// the last has one matrix, whose output is added to the stream.
struct Branch {
  Mixer mixer = Mixer::Mlp;
  int layer = 0;
  int expert = -1;
  std::vector<Stage> stages;
  std::vector<Role> norms;  ///< and other tensors that belong to no stage, where the model has them
  std::vector<Role> float_readers;  ///< never rounded, but they read the normed stream
  std::optional<SideKey> takes;
  std::optional<SideKey> leaves;

  [[nodiscard]] Role role(Kind kind) const {
    return {.layer = layer, .kind = kind, .expert = expert};
  }
  [[nodiscard]] Role writer() const { return stages.back().readers.front(); }
};

/// post_norm(sum over branches of branch(norm(stream))). An absent norm changes nothing.
struct Path {
  std::optional<Role> norm;
  std::optional<Role> router;
  std::optional<Role> router_norm;  ///< what the router reads the stream through, if not `norm`
  std::vector<Branch> branches;
  std::optional<Role> post_norm;
};

/// Part of a layer: stream = scale x (stream + post_norm(sum over paths)). One without a post norm
/// has a single path, without one.
struct Block {
  int index = 0;  ///< in blocks_of
  int layer = 0;
  std::vector<Path> paths;
  std::optional<Role> post_norm;
  std::optional<Role> scale;

  /// A role that is in no other block.
  [[nodiscard]] Role key() const { return paths.front().branches.front().writer(); }
};

std::vector<Block> blocks_of(const Architecture& architecture, const Weights& weights);

}  // namespace bitwright
