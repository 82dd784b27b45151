#pragma once

// The parts that a family's MlxClass::configure is put together from.

#include <cstdint>
#include <set>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "base/progress.h"
#include "source/source.h"

namespace bitwright::mlx {

/// mlx-vlm runs towers, and some decoders that mlx-lm cannot. mlx-lm loads the decoder of what is
/// written for mlx-vlm, if it has a class for that vision model.
enum class Runtime : std::uint8_t { Lm, Vlm };

/// A config.json on its way into the dialect of one class.
struct Draft {
  const Source& source;
  const Architecture& model;
  Runtime runtime;
  Progress& progress;
  Json config;
  bool vlm_runs_alone = false;  ///< a family sets it if mlx-vlm loads its decoder without a tower
};

/// Refuses the model unless `holds`.
void require(bool holds, const std::string& reason);

/// What the class can express of a Llama-like decoder.
struct Abilities {
  std::set<Kind> biases;            ///< that it always has
  std::set<Kind> attention_biases;  ///< that it has under attention_bias; then it has mlp_bias too
  bool head_dim = true;             ///< other than hidden / heads
  bool scaled_rope = true;
  bool dynamic_rope = false;
  bool rounds_ramp = false;  ///< published models have truncate = false, so that is only warned of
  enum class Windows : std::uint8_t {
    None,
    AmongFull,  ///< one size, for the layers that layer_types marks, if some other layer sees all
    Own,        ///< the family sets them
  } windows = Windows::None;
};

inline const std::set<Kind> kAttentionBiases{Kind::Query, Kind::Key, Kind::Value, Kind::Output};

/// Spells out sizes, biases, rope and windows. Refuses what the class would run wrongly, and warns
/// of what it runs rightly only so far.
void set_decoder(Draft& draft, const Abilities& abilities);

/// `layer_types` and `sliding_window`.
void set_layer_windows(Draft& draft);

/// The decoder's config in the dialect that its class reads.
Json decoder_config(const Source& source, FloatType type, Runtime runtime, Progress& progress);

}  // namespace bitwright::mlx
