// Qwen3.5's forerunner, in which the delta rule's inputs are fused, key head by key head.

#include "family/parts/delta.h"
#include "target/compressed/runtime_limits.h"

namespace bitwright {
namespace {

// Each key head has its query and key rows, and then the value and gate rows of its value heads. In
// the second tensor it has their betas, and then their alphas.
RowMap interleaved_rows(const DeltaRule& delta, Kind kind) {
  const std::int64_t copies = delta.value_heads / delta.key_heads;
  const std::int64_t values = copies * delta.value_width;
  const std::int64_t keys = 2 * delta.key_width;
  const std::int64_t stride = keys + 2 * values;
  if (kind == Kind::DeltaGate)
    return RowMap::strided(delta.value_channels(), keys + values, values, stride);
  if (kind != Kind::DeltaInput)
    return RowMap::strided(delta.value_heads, kind == Kind::DeltaBeta ? 0 : copies, copies,
                           2 * copies);
  return {delta.convolved(), [&](std::int64_t row) {
            const std::int64_t part = std::min<std::int64_t>(row / delta.key_channels(), 2);
            const std::int64_t run = part == 2 ? values : delta.key_width;
            const std::int64_t within = row - part * delta.key_channels();
            return within / run * stride + part * delta.key_width + within % run;
          }};
}

Sublayer fused_delta_sublayer(const DeltaRule& delta) {
  Sublayer sublayer = delta_sublayer(delta);
  sublayer.fuse({Kind::DeltaInput, Kind::DeltaGate}, "linear_attn.in_proj_qkvz")
      .fuse({Kind::DeltaBeta, Kind::DeltaAlpha}, "linear_attn.in_proj_ba");
  for (Module& module : sublayer.modules) {
    if (module.kinds.size() > 1)
      module.interleaving = [delta](Kind kind) { return interleaved_rows(delta, kind); };
  }
  return sublayer;
}

Blueprint read(const Config& config) {
  Architecture model = read_delta_decoder(
      config, {.intermediate = 5632, .kv_heads = 2, .hidden = 2048, .layers = 48});
  model.vocabulary = config.count("vocab_size").value_or(151936);
  model.attention.rope.sections.clear();
  model.experts = read_gated_experts(config, {.count = 512, .used = 10});
  model.experts.normalize = config.flag("norm_topk_prob").value_or(true);
  const std::vector<bool> sparse = read_qwen_sparse_layers(config, model.layers);
  Blueprint blueprint =
      delta_decoder(config, model, fused_delta_sublayer(read_delta_rule(config)), [&](int layer) {
        return sparse[layer] ? gated_expert_sublayer(model.experts) : mlp_sublayer(model.mlp);
      });
  blueprint.mtp->count_key = "num_nextn_predict_layers";
  return blueprint;
}

void place_in_gguf(const Source& source, Role role, Place& place) {
  place_post_attention_norm(source, role, place);
  if (role.kind != Kind::DeltaBeta && role.kind != Kind::DeltaAlpha) return;
  place = {.name = "ssm_ba.weight", .rows = source.tensors().at(role).rows, .interleaved = true};
}

std::vector<gguf::Graph> graphs(const Source& source) {
  gguf::Graph graph = delta_graph("qwen3next", source.architecture());
  graph.place = place_in_gguf;
  graph.tiles_value_heads = false;
  graph.mtp_layers = 0;
  return {graph};
}

void configure(mlx::Draft& draft) {
  set_decoder(draft, {.attention_biases = mlx::kAttentionBiases});
  set_delta_rule(draft);
  draft.config.update({{"full_attention_interval", period_for_mlx(draft.model)},
                       {"partial_rotary_factor", draft.model.attention.rope.share}});
}

void serve(Serving& serving) {
  serving.require_of_vllm(!serving.source.has_any(Kind::Output, /*bias=*/true),
                          "attention_bias here");
  if (serving.vllm) serving.floats = {Kind::Head};
}

void spell_out(const Architecture& model, Json& config) {
  spell_out_qwen_experts(model, config);
  spell_out_gated_experts(model, config);
}

constexpr Formats kFormats{.tokenizer = kQwen3Tokenizer,
                           .gguf = graphs,
                           .mlx = {configure, uncentre},
                           .serve = serve,
                           .spell_out = spell_out};

}  // namespace

extern constexpr Family kQwen3Next{"Qwen3-Next, Qwen3-Coder-Next", "qwen3_next", read, nullptr,
                                   &kFormats};

}  // namespace bitwright
