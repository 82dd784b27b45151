#include "family/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "family/rope.h"

namespace bitwright {
namespace {

void read_heads(const Config& config, const DecoderDefaults& defaults, Architecture& model) {
  model.heads = config.count("num_attention_heads").value_or(defaults.heads);
  // Null means one for each head, even in a family with another default.
  constexpr std::string_view kKvHeads = "num_key_value_heads";
  model.kv_heads = (config.mentions(kKvHeads) ? config.count(kKvHeads) : defaults.kv_heads)
                       .value_or(model.heads);
  model.head_dim =
      config.count("head_dim").value_or(defaults.head_dim.value_or(model.hidden / model.heads));
  if (model.heads % model.kv_heads != 0) {
    config.reject(fmt::format("num_key_value_heads ({}) must divide num_attention_heads ({})",
                              model.kv_heads, model.heads));
  }
  if (model.head_dim == 0 || model.head_dim % 2 != 0) {
    config.reject(fmt::format("rope needs an even head_dim above 0, not {}", model.head_dim));
  }
  model.attention_scale = 1 / std::sqrt(static_cast<double>(model.head_dim));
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
  model.model_type = config.text("model_type").value_or("");
  model.layers = static_cast<int>(layers);
  model.vocabulary = config.count("vocab_size").value_or(defaults.vocabulary);
  model.hidden = config.count("hidden_size").value_or(defaults.hidden);
  model.intermediate = config.count("intermediate_size").value_or(defaults.intermediate);
  model.context = config.count("max_position_embeddings").value_or(defaults.context);
  model.norm_epsilon = config.positive("rms_norm_eps").value_or(defaults.norm_epsilon);
  model.tied = config.flag("tie_word_embeddings").value_or(false);
  model.windows.assign(layers, 0);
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
  model.rope = read_rope(config, model.context, defaults.rope_theta, defaults.rope_share);
  if (const std::int64_t turned = model.rope.width(model.head_dim);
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

void read_windows(const Config& config, bool enabled, std::int64_t first_sliding,
                  Architecture& model) {
  std::int64_t window = 0;
  if (enabled) {  // null turns the window off, while an absent key leaves the default
    window = config.count("sliding_window").value_or(config.mentions("sliding_window") ? 0 : 4096);
  }
  const auto types = read_layer_types(config, model.layers);
  for (int layer = 0; layer < model.layers; ++layer) {
    if (!types) {
      model.windows[layer] = layer >= first_sliding ? window : 0;
    } else if (const std::string& type = (*types)[layer]; type == "sliding_attention") {
      if (window == 0) {
        config.reject(
            fmt::format("layer {} is sliding_attention, but no sliding_window is in use", layer));
      }
      model.windows[layer] = window;
    } else if (type != "full_attention") {
      config.reject(fmt::format("layer {} has the unsupported type {:?}", layer, type));
    }
  }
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

void read_qwen_windows(const Config& config, Architecture& model) {
  read_windows(config, config.flag("use_sliding_window").value_or(false),
               config.count("max_window_layers", 0).value_or(28), model);
}

void read_granite_multipliers(const Config& config, Architecture& model) {
  model.embedding_multiplier = config.positive("embedding_multiplier").value_or(1);
  model.residual_multiplier = config.positive("residual_multiplier").value_or(1);
  model.attention_scale = config.positive("attention_multiplier").value_or(1);
  model.logits_divisor = config.positive("logits_scaling").value_or(1);
}

Modules attention_modules(bool input_biases, bool output_bias) {
  return {{"input_layernorm", {Kind::AttentionNorm}},
          {"self_attn.q_proj", {Kind::Query}, input_biases},
          {"self_attn.k_proj", {Kind::Key}, input_biases},
          {"self_attn.v_proj", {Kind::Value}, input_biases},
          {"self_attn.o_proj", {Kind::Output}, output_bias}};
}

Modules head_norm_modules() {
  return {{"self_attn.q_norm", {Kind::QueryNorm}}, {"self_attn.k_norm", {Kind::KeyNorm}}};
}

Module mlp_norm_module() { return {"post_attention_layernorm", {Kind::MlpNorm}}; }

Modules mlp_modules(bool biases, std::string_view parent) {
  return {mlp_norm_module(),
          {fmt::format("{}.gate_proj", parent), {Kind::Gate}, biases},
          {fmt::format("{}.up_proj", parent), {Kind::Up}, biases},
          {fmt::format("{}.down_proj", parent), {Kind::Down}, biases}};
}

Modules joined(const std::vector<Modules>& blocks) {
  Modules all;
  for (const Modules& block : blocks) all.insert(all.end(), block.begin(), block.end());
  return all;
}

Blueprint layered_decoder(const Architecture& model,
                          const std::function<Modules(int layer)>& modules_of) {
  Blueprint blueprint{.architecture = model};
  for (int layer = 0; layer < model.layers; ++layer) blueprint.layers.push_back(modules_of(layer));
  return blueprint;
}

Blueprint uniform_decoder(const Architecture& model, const std::vector<Modules>& blocks) {
  return layered_decoder(model, [&](int /*layer*/) { return joined(blocks); });
}

}  // namespace bitwright
