#include "family/parts/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "family/parts/rope.h"

namespace bitwright {
namespace {

void read_heads(const Config& config, const DecoderDefaults& defaults, Architecture& model) {
  model.attention.heads = config.count("num_attention_heads").value_or(defaults.heads);
  // Null means one for each head, even in a family with another default.
  constexpr std::string_view kKvHeads = "num_key_value_heads";
  model.attention.kv_heads =
      (config.mentions(kKvHeads) ? config.count(kKvHeads) : defaults.kv_heads)
          .value_or(model.attention.heads);
  model.attention.width =
      config.count("head_dim")
          .value_or(defaults.head_dim.value_or(model.hidden / model.attention.heads));
  if (model.attention.heads % model.attention.kv_heads != 0) {
    config.reject(fmt::format("num_key_value_heads ({}) must divide num_attention_heads ({})",
                              model.attention.kv_heads, model.attention.heads));
  }
  if (model.attention.width == 0 || model.attention.width % 2 != 0) {
    config.reject(
        fmt::format("rope needs an even head_dim above 0, not {}", model.attention.width));
  }
  model.attention.scale = 1 / std::sqrt(static_cast<double>(model.attention.width));
}

}  // namespace

Architecture read_sizes(const Config& config, const DecoderDefaults& defaults) {
  if (!config.flag("is_causal").value_or(true)) {
    config.reject("bidirectional attention (is_causal: false) is not supported");
  }
  const std::int64_t layers = config.count("num_hidden_layers").value_or(defaults.layers);
  if (layers > kMaxLayers) {
    config.reject(fmt::format("num_hidden_layers is {}, and the limit is {}", layers, kMaxLayers));
  }
  Architecture model;
  model.layers = static_cast<int>(layers);
  model.vocabulary = config.count("vocab_size").value_or(defaults.vocabulary);
  model.hidden = config.count("hidden_size").value_or(defaults.hidden);
  model.mlp.width = config.count("intermediate_size").value_or(defaults.intermediate);
  model.context = config.count("max_position_embeddings").value_or(defaults.context);
  model.norm_epsilon = config.positive(defaults.epsilon_key).value_or(defaults.norm_epsilon);
  model.tied = config.flag("tie_word_embeddings").value_or(defaults.tied);
  read_heads(config, defaults, model);
  return model;
}

Architecture read_decoder(const Config& config, const DecoderDefaults& defaults) {
  const std::string activation = config.text("hidden_act").value_or("silu");
  if (activation != "silu" && activation != "swish") {
    config.reject(fmt::format("hidden_act {:?} is not supported; silu is", activation));
  }
  if (config.object("per_layer_config")) config.reject("per_layer_config is not supported");
  Architecture model = read_sizes(config, defaults);
  model.attention.rope = read_rope(config, model.context, defaults.rope_theta, defaults.rope_share);
  if (const std::int64_t turned = model.attention.rope.width(model.attention.width);
      turned == 0 || turned % 2 != 0) {
    config.reject(
        fmt::format("partial_rotary_factor leaves {} channels, which do not pair", turned));
  }
  return model;
}

std::optional<std::vector<std::string>> read_layer_types(const Config& config, int layers) {
  auto types = config.texts("layer_types");
  if (!types) types = config.texts("layers_block_type");
  if (!types) return std::nullopt;
  if (std::ssize(*types) != layers) {
    config.reject(fmt::format("layer_types has {} entries for {} layers", types->size(), layers));
  }
  std::ranges::replace(*types, std::string("attention"), "full_attention");
  std::ranges::replace(*types, std::string("mamba"), "linear_attention");
  return types;
}

std::vector<std::int64_t> read_windows(const Config& config, int layers, bool enabled,
                                       std::int64_t first_sliding) {
  std::vector<std::int64_t> windows(layers);
  std::int64_t window = 0;
  if (enabled) {  // null turns the window off, while an absent key leaves the default
    window = config.count("sliding_window").value_or(config.mentions("sliding_window") ? 0 : 4096);
  }
  const auto types = read_layer_types(config, layers);
  for (int layer = 0; layer < layers; ++layer) {
    if (!types) {
      windows[layer] = layer >= first_sliding ? window : 0;
    } else if (const std::string& type = (*types)[layer]; type == "sliding_attention") {
      if (window == 0) {
        config.reject(
            fmt::format("layer {} is sliding_attention, but no sliding_window is in use", layer));
      }
      windows[layer] = window;
    } else if (type != "full_attention") {
      config.reject(fmt::format("layer {} has the unsupported type {:?}", layer, type));
    }
  }
  return windows;
}

std::vector<bool> read_layer_pattern(const Config& config, int layers, std::string_view usual,
                                     std::int64_t period) {
  const auto types = read_layer_types(config, layers);
  std::vector<bool> pattern(layers);
  for (int layer = 0; layer < layers; ++layer) {
    pattern[layer] = types ? (*types)[layer] == usual : (layer + 1) % period != 0;
    if (types && !pattern[layer] && (*types)[layer] != "full_attention") {
      config.reject(fmt::format("layer {} has the unsupported type {:?}", layer, (*types)[layer]));
    }
  }
  return pattern;
}

std::vector<bool> marked_layers(const Config& config, std::string_view key,
                                const std::vector<std::string>& entries, int layers,
                                std::string_view yes, std::string_view no) {
  if (std::ssize(entries) != layers) {
    config.reject(fmt::format("{} has {} entries for {} layers", key, entries.size(), layers));
  }
  std::vector<bool> marked;
  for (const std::string& entry : entries) {
    if (entry != yes && entry != no) {
      config.reject(fmt::format("{} holds {:?}, which is neither {} nor {}", key, entry, yes, no));
    }
    marked.push_back(entry == yes);
  }
  return marked;
}

void expect_text(const Config& config, std::string_view key, std::string_view wanted) {
  if (const auto given = config.text(key); given && *given != wanted)
    config.reject(fmt::format("{} {:?} is not supported; {} is", key, *given, wanted));
}

void expect_flag(const Config& config, std::string_view key, bool wanted) {
  if (config.flag(key).value_or(wanted) != wanted)
    config.reject(fmt::format("{} = {} is not supported", key, !wanted));
}

void expect_absent(const Config& config, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (!config.json().value(key, Json()).is_null())
      config.reject(fmt::format("{} is not supported", key));
  }
}

bool has_attention_bias(const Config& config) {
  return config.flag("attention_bias").value_or(false);
}

}  // namespace bitwright
