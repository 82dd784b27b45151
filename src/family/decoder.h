#pragma once

// The parts that Llama-like families are put together from.

#include <cstdint>
#include <functional>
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
  std::int64_t hidden = 4096;
  std::int64_t layers = 32;
  std::int64_t heads = 32;
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
  std::optional<double> rope_share;  ///< set in the families that read partial_rotary_factor
};

/// Sizes and the norm. Every layer sees all positions.
Architecture read_sizes(const Config& config, const DecoderDefaults& defaults);

/// The same, with SiLU and one rope.
Architecture read_decoder(const Config& config, const DecoderDefaults& defaults = {});

/// `layer_types` in their current spelling, one a layer.
std::optional<std::vector<std::string>> read_layer_types(const Config& config, int layers);

/// Gives `sliding_window` to the layers that `layer_types` marks or, without that list, to those
/// from `first_sliding` on. With `enabled` false, the config's window does not count.
void read_windows(const Config& config, bool enabled, std::int64_t first_sliding,
                  Architecture& model);

/// `layer_types` or, without that list, `usual` layers of which every `period`-th attends in full.
/// True for the usual ones.
std::vector<bool> read_layer_pattern(const Config& config, int layers, std::string_view usual,
                                     std::int64_t period);

/// The windows of the Qwen families, which `use_sliding_window` and `max_window_layers` govern.
void read_qwen_windows(const Config& config, Architecture& model);

/// The four multipliers of the Granite families.
void read_granite_multipliers(const Config& config, Architecture& model);

/// The norm before attention, and the four projections.
Modules attention_modules(bool input_biases, bool output_bias);

/// The norms of each head's query and key.
Modules head_norm_modules();

Module mlp_norm_module();

/// The norm before the MLP, and the three projections, which are inside the module `parent`.
Modules mlp_modules(bool biases, std::string_view parent = "mlp");

Modules joined(const std::vector<Modules>& blocks);

/// A decoder whose layers hold what `modules_of` gives for each, with a norm at its end.
Blueprint layered_decoder(const Architecture& model,
                          const std::function<Modules(int layer)>& modules_of);

/// The same where all layers are alike.
Blueprint uniform_decoder(const Architecture& model, const std::vector<Modules>& blocks);

}  // namespace bitwright
