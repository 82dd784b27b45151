#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "source/architecture.h"
#include "source/maps.h"

namespace bitwright {

/// A module of a layer: its weight and, if `bias`, its bias.
struct Module {
  std::string name;         ///< within the layer: "self_attn.q_proj"
  std::vector<Kind> kinds;  ///< several if their rows share one tensor
  bool bias = false;
  /// Where each kind's rows lie, unless they follow one another.
  std::function<RowMap(Kind)> interleaving;
};

using Modules = std::vector<Module>;

/// The names, within a layer, of its router and routed experts. "{}" is an expert's number. Without
/// one, `gate` and `down` are stacks of all experts, and `gate` holds the gate and then the up
/// rows.
struct ExpertLayout {
  std::string_view router;
  std::string_view gate;  ///< empty if the experts have none
  std::string_view up;
  std::string_view down;
  bool input_major = false;  ///< runtimes want the stacks as [experts, inputs, outputs]
  /// A gate's rows and its up rows take turns, and each stack has biases under NAME_bias. It is
  /// always input-major, unless it is in MXFP4.
  bool interleaved = false;

  [[nodiscard]] bool is_stacked() const { return down.find("{}") == std::string_view::npos; }

  [[nodiscard]] std::string_view pattern(Kind kind) const {
    if (kind == Kind::Down) return down;
    return kind == Kind::Up && !up.empty() ? up : gate;
  }
};

/// A multi-token-prediction layer.
struct MtpLayer {
  Layer blocks;
  Modules modules;                ///< the first is in no other kind of layer
  std::vector<Modules> optional;  ///< each is there if its first module is
  /// If set, the layers are numbered from 0 under this prefix, outside the decoder. `shared` then
  /// lie beside them, and get the roles of the first.
  std::string_view root;
  Modules shared;
  std::string_view count_key = "num_nextn_predict_layers";  ///< in config.json
};

/// All that a family makes of a config. Every decoder also has an embedding and a final norm; what
/// is stored decides about the head, the layout of the experts and multi-token prediction.
struct Blueprint {
  Architecture architecture;
  std::vector<Modules> layers;                  ///< without routers and routed experts
  Modules outside_layers;                       ///< besides the embedding and the final norm
  std::vector<ExpertLayout> expert_layouts;     ///< first the one that runtimes take
  std::vector<std::string_view> router_biases;  ///< its names, if there is one; first the published
  std::string_view root = "model.";             ///< of the decoder, when it is alone
  std::string_view embedding = "embed_tokens";
  std::string_view final_norm = "norm";
  std::string_view ngram_table;   ///< within a layer: NAME.weight, or NAME.shard_0.weight and so on
  std::string_view ngram_hashes;  ///< within a layer: the module of NgramMemory::integers
  std::string_view dropped;       ///< the prefix of tensors outside the decoder that are never kept
  std::optional<MtpLayer> mtp;
  std::vector<std::string> unused;  ///< how harmless leftovers' names start, within the decoder
  bool centred_norms = false;       ///< each norm's weight is stored less 1, but MixerNorm's
  bool plain_final_norm = false;    ///< and but that one's
};

}  // namespace bitwright
