#pragma once

// What a family tells the formats. Targets keep containers, bytes and packing; all that differs
// between families comes to them through here.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "source/source.h"
#include "text/tokenizer.h"

namespace bitwright {

struct Place;
struct Serving;

namespace gguf {
struct Graph;
struct ProjectorDraft;
}  // namespace gguf

namespace mlx {
struct Draft;
}

/// The class that mlx-lm or mlx-vlm builds for a decoder.
struct MlxClass {
  /// Puts the config in that class's dialect, and refuses what it would run wrongly.
  void (*configure)(mlx::Draft& draft) = nullptr;
  /// Changes the usual place of a tensor, whose name is relative to its layer or decoder.
  void (*place)(const Source& source, Role role, Place& place) = nullptr;
  std::string_view experts = "mlp.switch_mlp";  ///< the module of a layer's stacked experts
  bool always_wrapped = false;  ///< it has the names of its vision model, even without the tower
  bool needs_vlm = false;       ///< mlx-lm lacks it
  bool wrapped_latent_is_whole = false;  ///< beside a tower, it has LatentUp and not its halves
};

/// What a vision model adds.
struct TowerFormats {
  void (*gguf)(gguf::ProjectorDraft& draft) = nullptr;
  /// Adds to the whole config, and refuses a decoder that the class would run wrongly.
  void (*mlx)(mlx::Draft& draft) = nullptr;
  std::pair<std::string_view, std::string_view>
      mlx_prefix;  ///< of the tower's names, and its stand-in
  std::string_view mlx_decoder = "language_model.model.";
  bool mlx_vlm_ties = true;      ///< otherwise a tied table is stored twice
  std::string_view stays_float;  ///< why compressed-tensors cannot round the tower, if it cannot
};

/// The decoder of a vision model, by itself.
struct Standalone {
  std::string_view class_name;
  std::string_view type;  ///< its model_type, if that has to be another family's
  void (*convert)(const Architecture& model, nlohmann::json& config) = nullptr;  ///< to that one's
  std::size_t expert_layout = 0;  ///< the one that it takes, among the blueprint's
};

struct Formats {
  TokenizerRule tokenizer;
  /// The first that computes the model is written. Null if llama.cpp has none.
  std::vector<gguf::Graph> (*gguf)(const Source& source) = nullptr;
  MlxClass mlx;
  /// What vLLM and transformers make of compressed-tensors, beyond the usual.
  void (*serve)(Serving& serving) = nullptr;
  /// Writes out, in any folder's config, the settings for which runtimes have defaults of their
  /// own.
  void (*spell_out)(const Architecture& model, nlohmann::json& config) = nullptr;
  /// In compressed-tensors' patterns: part of a module's name, and a regex for all that runtimes
  /// call it.
  std::pair<std::string_view, std::string_view> module_alias;
  std::string_view not_served;  ///< why there is no compressed-tensors, if there is not
  Standalone alone;
  TowerFormats tower;
};

inline const Formats& formats_of(const Source& source) { return *source.family().formats; }

/// `source` must have a wrapper.
inline const TowerFormats& tower_formats_of(const Source& source) {
  return source.outer_family().formats->tower;
}

inline Tokenizer tokenizer_of(const Source& source) {
  return Tokenizer(source.folder(), source.outer_family().formats->tokenizer);
}

}  // namespace bitwright
