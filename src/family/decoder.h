#pragma once

// The parts that Llama-like families are put together from.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "family/blueprint.h"

namespace bitwright {

inline constexpr int kMaxLayers = 4096;

/// What a family's config class in transformers assumes for an absent key, where families differ.
struct DecoderDefaults {
  std::int64_t vocabulary = 32000;
  std::int64_t intermediate = 11008;
  std::int64_t context = 2048;
  std::optional<std::int64_t> kv_heads;  ///< otherwise as many as there are heads
  std::optional<std::int64_t> head_dim;  ///< otherwise the hidden size over the heads
};

/// Sizes, norm, activation and rope. Every layer sees all positions.
Architecture read_decoder(const Config& config, const DecoderDefaults& defaults = {});

/// `layer_types` in their current spelling, one a layer.
std::optional<std::vector<std::string>> read_layer_types(const Config& config, int layers);

/// Gives `sliding_window` to the layers that `layer_types` marks or, without that list, to those
/// from `first_sliding` on. With `enabled` false, the config's window does not count.
void read_windows(const Config& config, bool enabled, std::int64_t first_sliding,
                  Architecture& model);

/// The windows of the Qwen families, which `use_sliding_window` and `max_window_layers` govern.
void read_qwen_windows(const Config& config, Architecture& model);

/// The four multipliers of the Granite families.
void read_granite_multipliers(const Config& config, Architecture& model);

/// A module of a layer: its weight and, if `bias`, its bias.
struct Module {
  std::string name;         ///< within the layer: "self_attn.q_proj"
  std::vector<Kind> kinds;  ///< several if their rows are stacked in one tensor
  bool bias = false;
};
using Modules = std::vector<Module>;

/// The norm before attention, and the four projections.
Modules attention_modules(bool input_biases, bool output_bias);

/// The norm before the MLP, and the three projections.
Modules mlp_modules(bool biases);

/// A decoder whose layers all hold these modules, with a norm at its end.
Blueprint uniform_decoder(Architecture model, const std::vector<Modules>& blocks);

}  // namespace bitwright
