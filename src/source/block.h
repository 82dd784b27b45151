#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "source/mixers/attention.h"
#include "source/mixers/delta_rule.h"
#include "source/mixers/latent_attention.h"
#include "source/mixers/layer_input.h"
#include "source/mixers/mamba.h"
#include "source/mixers/mlp.h"
#include "source/mixers/short_convolution.h"
#include "source/streams.h"

namespace bitwright {

using Mixer =
    std::variant<Attention, LatentAttention, DeltaRule, ShortConvolution, Mamba, Mlp, LayerInput>;

/// MLPs of which a router chooses a few for each token.
struct Experts {
  enum class Scoring : std::uint8_t { Softmax, Sigmoid };

  int count = 0;  ///< 0 in a dense model
  int used = 0;   ///< for each token
  Mlp each;
  std::int64_t shared_width = 0;  ///< of the expert that every token passes; 0 if there is none
  Scoring scoring = Scoring::Softmax;
  bool normalize = true;  ///< the chosen experts' weights sum to 1, before `multiplier`
  double multiplier = 1;
  bool biased_logits = false;  ///< otherwise Router's bias shifts the choice, but not the weights
  double logits_cap = 0;       ///< as Architecture's
  int groups = 1;  ///< experts are chosen from the `groups_used` groups with the best two scores
  int groups_used = 1;
};

/// One mixer with its tensors: a way from the normed stream back into the stream.
struct Branch : Wiring {
  Mixer mixer;
  int layer = 0;
  int expert = -1;

  [[nodiscard]] Role role(Kind kind) const { return Site{layer, expert}(kind); }
  [[nodiscard]] Role writer() const { return stages.back().readers.front(); }
};

/// post_norm(sum over branches of branch(norm(stream))). An absent norm changes nothing.
struct Path {
  std::optional<Role> norm;
  std::optional<Mixer> mixer;  ///< which every token passes; beside `experts`, the shared one
  std::optional<Experts> experts;
  std::optional<Role> router_norm;  ///< what the router reads the stream through, if not `norm`
  std::optional<Role> post_norm;
  int layer = 0;

  [[nodiscard]] Role router() const { return {layer, Kind::Router}; }

  /// The routed experts, and then the mixer, which can thus make up for their errors.
  [[nodiscard]] std::vector<Branch> branches(const Weights& weights) const;
  [[nodiscard]] Branch first_branch(const Weights& weights) const;
};

/// Part of a layer: stream = scale x (stream + post_norm(sum over paths)). One without a post norm
/// has a single path, without one.
struct Block {
  std::vector<Path> paths;
  std::optional<Role> post_norm;
  std::optional<Role> scale;
  std::optional<NgramMemory> memory;  ///< adds to the stream before the paths read it

  [[nodiscard]] int layer() const { return paths.front().layer; }

  /// A role that is in no other block.
  [[nodiscard]] Role key() const;
};

using Layer = std::vector<Block>;

}  // namespace bitwright
