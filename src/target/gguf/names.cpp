#include "target/gguf/names.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace bitwright::gguf {
namespace {

struct Name {
  Kind kind;
  std::string_view stem;
  std::string_view suffix = ".weight";
};

constexpr auto kNames = std::to_array<Name>({
    {Kind::Embedding, "token_embd"},
    {Kind::LayerEmbedding, "per_layer_token_embd"},
    {Kind::LayerInputProjection, "per_layer_model_proj"},
    {Kind::LayerInputNorm, "per_layer_proj_norm"},
    {Kind::MtpEmbedding, "nextn.embed_tokens"},
    {Kind::MtpEmbeddingNorm, "nextn.enorm"},
    {Kind::MtpHiddenNorm, "nextn.hnorm"},
    {Kind::MtpProjection, "nextn.eh_proj"},
    {Kind::NgramTable, "per_layer_token_embd"},
    {Kind::NgramKey, "ple_key"},
    {Kind::NgramValue, "ple_value"},
    {Kind::NgramKeyNorm, "ple_norm_key"},
    {Kind::NgramQueryNorm, "ple_norm_query"},
    {Kind::NgramOutputNorm, "ple_norm_conv"},
    {Kind::NgramConvolution, "ple_conv1d"},
    {Kind::AttentionNorm, "attn_norm"},
    {Kind::AttentionMixDown, "hc_attn_down"},
    {Kind::AttentionMixUp, "hc_attn_up"},
    {Kind::AttentionInject, "hc_attn_inject"},
    {Kind::MixerInput, "ssm_in"},
    {Kind::DeltaInput, "attn_qkv"},
    {Kind::DeltaGate, "attn_gate"},
    {Kind::DeltaBeta, "ssm_beta"},
    {Kind::DeltaAlpha, "ssm_alpha"},
    {Kind::Convolution, "ssm_conv1d"},
    {Kind::Decay, "ssm_a", ""},
    {Kind::Step, "ssm_dt", ".bias"},
    {Kind::Skip, "ssm_d", ""},
    {Kind::MixerNorm, "ssm_norm"},
    {Kind::DeltaOutput, "ssm_out"},
    {Kind::MixerOutput, "ssm_out"},
    {Kind::QueryDown, "attn_q_a"},
    {Kind::QueryDownNorm, "attn_q_a_norm"},
    {Kind::Query, "attn_q"},
    {Kind::LatentDown, "attn_kv_a_mqa"},
    {Kind::LatentNorm, "attn_kv_a_norm"},
    {Kind::LatentUp, "attn_kv_b"},
    {Kind::KeyUp, "attn_k_b"},
    {Kind::ValueUp, "attn_v_b"},
    {Kind::IndexQuery, "indexer.attn_q_b"},
    {Kind::IndexKey, "indexer.attn_k"},
    {Kind::IndexQueryNorm, "indexer.q_norm"},
    {Kind::IndexKeyNorm, "indexer.k_norm"},
    {Kind::IndexWeights, "indexer.proj"},
    {Kind::Key, "attn_k"},
    {Kind::Value, "attn_v"},
    {Kind::AttentionGate, "attn_gate"},
    {Kind::Sinks, "attn_sinks"},
    {Kind::QueryNorm, "attn_q_norm"},
    {Kind::KeyNorm, "attn_k_norm"},
    {Kind::Output, "attn_output"},
    {Kind::AttentionPostNorm, "post_attention_norm"},
    {Kind::MlpNorm, "ffn_norm"},
    {Kind::MlpMixDown, "hc_ffn_down"},
    {Kind::MlpMixUp, "hc_ffn_up"},
    {Kind::MlpInject, "hc_ffn_inject"},
    {Kind::ExpertNorm, "pre_ffw_norm_2"},
    {Kind::RouterNorm, "ffn_gate_inp", ".scale"},
    {Kind::ExpertScales, "ffn_down_exps", ".scale"},
    {Kind::SharedGate, "ffn_gate_inp_shexp"},
    {Kind::Router, "ffn_gate_inp"},
    {Kind::Gate, "ffn_gate"},
    {Kind::Up, "ffn_up"},
    {Kind::Down, "ffn_down"},
    {Kind::DensePostNorm, "post_ffw_norm_1"},
    {Kind::ExpertPostNorm, "post_ffw_norm_2"},
    {Kind::MlpPostNorm, "post_ffw_norm"},
    {Kind::LayerGate, "inp_gate"},
    {Kind::LayerOutput, "proj"},
    {Kind::LayerPostNorm, "post_norm"},
    {Kind::LayerScale, "layer_output_scale"},
    {Kind::MtpHeadNorm, "nextn.shared_head_norm"},
    {Kind::MtpHead, "nextn.shared_head_head"},
    {Kind::FinalNorm, "output_norm"},
    {Kind::FinalMixDown, "output_hc_down"},
    {Kind::FinalMixUp, "output_hc_up"},
    {Kind::ScoreHidden, "cls"},
    {Kind::Score, "cls.output"},
    {Kind::Head, "output"},
});
static_assert(kNames.size() == static_cast<std::size_t>(Kind::Head) + 1);
static_assert(std::ranges::is_sorted(kNames, {}, &Name::kind));

std::string usual_name(Role role, const Source& source) {
  const Name& name = kNames.at(static_cast<std::size_t>(role.kind));
  std::string stem(name.stem);
  if (role.kind == Kind::Router && role.bias) stem = "exp_probs_b";
  if (role.kind == Kind::Query && source.has({role.layer, Kind::QueryDown})) stem += "_b";
  if (role.expert >= 0) stem += "_exps";
  if (source.architecture().is_shared_expert(role)) stem += "_shexp";
  return fmt::format("{}{}", stem, role.bias ? ".bias" : name.suffix);
}

RowMap adjacent_pairs(std::int64_t rows, std::int64_t head) {
  return {rows, [&](std::int64_t row) {
            const std::int64_t within = row % head;
            return row - within + 2 * (within % (head / 2)) + within / (head / 2);
          }};
}

}  // namespace

Places places_in(const Graph& graph, const Source& source) {
  const Architecture& model = source.architecture();
  return place_roles(source, [&](Role role) {
    Place place{.name = usual_name(role, source),
                .values = {.rate = role.kind == Kind::Decay},
                .slices = role.expert >= 0 ? model.experts.count : head_slices(role, model)};
    if (graph.adjacent_pairs && (role.kind == Kind::Query || role.kind == Kind::Key)) {
      place.rows = adjacent_pairs(stored_shape(role, source.shape(role)).rows,
                                  model.attention_in(role.layer).width);
    }
    if (graph.place != nullptr) graph.place(source, role, place);
    if (role.layer >= 0 && role.kind != Kind::NgramTable)
      place.name.insert(0, fmt::format("blk.{}.", role.layer));
    return place;
  });
}

}  // namespace bitwright::gguf
