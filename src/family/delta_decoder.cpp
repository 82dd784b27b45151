#include "family/delta_decoder.h"

#include <fmt/format.h>

#include "family/rope.h"

namespace bitwright {
namespace {

constexpr std::int64_t kMaxDeltaSize = 1 << 14;

Delta read_delta(const Config& config, int layers) {
  const auto size = [&](std::string_view key, std::int64_t absent) {
    const std::int64_t value = config.count(key).value_or(absent);
    if (value > kMaxDeltaSize) {
      config.reject(fmt::format("{} is {}, and the limit is {}", key, value, kMaxDeltaSize));
    }
    return value;
  };
  Delta delta{.key_heads = size("linear_num_key_heads", 16),
              .value_heads = size("linear_num_value_heads", 32),
              .key_width = size("linear_key_head_dim", 128),
              .value_width = size("linear_value_head_dim", 128),
              .taps = size("linear_conv_kernel_dim", 4),
              .in_layer = read_layer_pattern(config, layers, "linear_attention",
                                             config.count("full_attention_interval").value_or(4))};
  if (delta.value_heads % delta.key_heads != 0) {
    config.reject(fmt::format("linear_num_key_heads ({}) must divide linear_num_value_heads ({})",
                              delta.key_heads, delta.value_heads));
  }
  return delta;
}

Modules delta_modules() {
  return {{"input_layernorm", {Kind::AttentionNorm}},
          {"linear_attn.in_proj_qkv", {Kind::DeltaInput}},
          {"linear_attn.in_proj_z", {Kind::DeltaGate}},
          {"linear_attn.in_proj_b", {Kind::DeltaBeta}},
          {"linear_attn.in_proj_a", {Kind::DeltaAlpha}},
          {"linear_attn.conv1d", {Kind::DeltaConvolution}},
          {"linear_attn.A_log", {Kind::DeltaDecay}},
          {"linear_attn.dt_bias", {Kind::DeltaStep}},
          {"linear_attn.norm", {Kind::DeltaNorm}},
          {"linear_attn.out_proj", {Kind::DeltaOutput}}};
}

}  // namespace

Architecture read_delta_decoder(const Config& config, DecoderDefaults defaults) {
  defaults.vocabulary = 248320;
  defaults.context = 32768;
  defaults.head_dim = 256;
  defaults.heads = 16;
  defaults.rope_share = 0.25;
  Architecture model = read_decoder(config, defaults);
  model.rope.sections = read_rope_sections(config, {11, 11, 10});
  model.delta = read_delta(config, model.layers);
  model.centred_norms = true;
  model.gated_queries = true;
  return model;
}

Blueprint delta_decoder(const Config& config, const Architecture& model, const Modules& mlp) {
  const bool biases = config.flag("attention_bias").value_or(false);
  const Modules attention = joined({attention_modules(biases, biases), head_norm_modules()});
  Blueprint blueprint = layered_decoder(model, [&](int layer) {
    return joined({model.delta.replaces_attention(layer) ? delta_modules() : attention, mlp});
  });
  blueprint.mtp = {.modules = joined({attention, mlp}),
                   .root = "mtp.",
                   .shared = {{"fc", {Kind::MtpProjection}},
                              {"pre_fc_norm_embedding", {Kind::MtpEmbeddingNorm}},
                              {"pre_fc_norm_hidden", {Kind::MtpHiddenNorm}},
                              {"norm", {Kind::MtpHeadNorm}}},
                   .count_key = "mtp_num_hidden_layers"};
  return blueprint;
}

}  // namespace bitwright
