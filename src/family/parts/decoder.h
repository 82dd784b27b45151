#pragma once

// The parts that a family builds its layers from.

#include "family/parts/config.h"
#include "source/family.h"
#include "target/formats.h"

namespace bitwright {

/// A block, with the modules that hold its tensors.
struct Sublayer {
  Block block;
  Modules modules;

  /// For a family that names a module otherwise.
  Sublayer& rename(Kind kind, const std::string& name);

  /// Puts one module in the place of those of `kinds`.
  Sublayer& fuse(const std::vector<Kind>& kinds, const std::string& name);
};

using Sublayers = std::vector<Sublayer>;

struct Biases {
  bool query_key_value = false;
  bool output = false;
  bool mlp = false;
};

/// `attention_bias` for all four projections and, in a family that has the key, `mlp_bias`.
Biases read_biases(const Config& config, bool has_mlp_bias = false);

/// The first half of a layer: `input_layernorm`, and a mixer with these modules.
Sublayer mixer_sublayer(const Mixer& mixer, Modules modules);

Sublayer attention_sublayer(const Attention& attention, Biases biases = {});

/// The projections, inside the module `parent`.
Modules mlp_modules(const Mlp& mlp, std::string_view parent, bool biases = false);

/// The second half: `post_attention_layernorm`, and an MLP.
Sublayer mlp_sublayer(const Mlp& mlp, bool biases = false);

/// The blocks and the modules of one layer.
std::pair<Layer, Modules> joined(const Sublayers& sublayers);

/// `model`, with the layers that `layer_of` gives.
Blueprint build_decoder(const Architecture& model,
                        const std::function<Sublayers(int layer)>& layer_of);

/// The config's attention and MLP in every layer, with `windows` if there are any.
Blueprint plain_decoder(const Architecture& model, Biases biases,
                        const std::vector<std::int64_t>& windows = {});

/// The n for which every n-th layer attends in full, and no other does. Nothing if there is none.
std::optional<int> full_attention_period(const Architecture& model);

}  // namespace bitwright
