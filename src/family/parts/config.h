#pragma once

// Reading the keys that Llama-like families share.

#include "source/architecture.h"
#include "source/config.h"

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
  bool tied = false;
  std::string_view epsilon_key = "rms_norm_eps";
  std::optional<double> rope_share;  ///< set in the families that read partial_rotary_factor
};

/// Sizes and the norm. There are no layers yet.
Architecture read_sizes(const Config& config, const DecoderDefaults& defaults);

/// The same, with SiLU and one rope.
Architecture read_decoder(const Config& config, const DecoderDefaults& defaults = {});

/// `layer_types` in their current spelling, one a layer.
std::optional<std::vector<std::string>> read_layer_types(const Config& config, int layers);

/// `sliding_window` for the layers that `layer_types` marks or, without that list, for those from
/// `first_sliding` on; 0 for the others. With `enabled` false, the config's window does not count.
std::vector<std::int64_t> read_windows(const Config& config, int layers, bool enabled,
                                       std::int64_t first_sliding);

/// `layer_types` or, without that list, `usual` layers of which every `period`-th attends in full.
/// True for the usual ones.
std::vector<bool> read_layer_pattern(const Config& config, int layers, std::string_view usual,
                                     std::int64_t period);

/// For each layer, whether its entry under `key` is `yes`. The only other entry allowed is `no`.
std::vector<bool> marked_layers(const Config& config, std::string_view key,
                                const std::vector<std::string>& entries, int layers,
                                std::string_view yes, std::string_view no);

/// Refuses any other value of `key` than `wanted`, which is also what its absence means.
void expect_text(const Config& config, std::string_view key, std::string_view wanted);
void expect_flag(const Config& config, std::string_view key, bool wanted);

/// Refuses a config that gives any of these keys a value.
void expect_absent(const Config& config, std::initializer_list<std::string_view> keys);

/// `attention_bias`.
bool has_attention_bias(const Config& config);

}  // namespace bitwright
