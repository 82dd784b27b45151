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
    {Kind::AttentionNorm, "attn_norm"},
    {Kind::DeltaInput, "attn_qkv"},
    {Kind::DeltaGate, "attn_gate"},
    {Kind::DeltaBeta, "ssm_beta"},
    {Kind::DeltaAlpha, "ssm_alpha"},
    {Kind::DeltaConvolution, "ssm_conv1d"},
    {Kind::DeltaDecay, "ssm_a", ""},
    {Kind::DeltaStep, "ssm_dt", ".bias"},
    {Kind::DeltaNorm, "ssm_norm"},
    {Kind::DeltaOutput, "ssm_out"},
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
    {Kind::IndexKeyNorm, "indexer.k_norm"},
    {Kind::IndexWeights, "indexer.proj"},
    {Kind::Key, "attn_k"},
    {Kind::Value, "attn_v"},
    {Kind::QueryNorm, "attn_q_norm"},
    {Kind::KeyNorm, "attn_k_norm"},
    {Kind::Output, "attn_output"},
    {Kind::AttentionPostNorm, "post_attention_norm"},
    {Kind::MlpNorm, "ffn_norm"},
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
    {Kind::ScoreHidden, "cls"},
    {Kind::Score, "cls.output"},
    {Kind::Head, "output"},
});
static_assert(kNames.size() == static_cast<std::size_t>(Kind::Head) + 1);
static_assert(std::ranges::is_sorted(kNames, {}, &Name::kind));

}  // namespace

std::string tensor_name(Role role, const Architecture& model) {
  const Name& name = kNames.at(static_cast<std::size_t>(role.kind));
  std::string stem(name.stem);
  if (role.kind == Kind::Router && role.bias) stem = "exp_probs_b";
  if (role.kind == Kind::Query && model.latent.query_rank > 0) stem += "_b";
  if (role.kind == Kind::MlpNorm && model.delta.key_heads > 0) stem = "post_attention_norm";
  const bool in_mlp = role.kind == Kind::Gate || role.kind == Kind::Up || role.kind == Kind::Down;
  if (role.expert >= 0) {
    stem += "_exps";
  } else if (in_mlp && model.experts.replace_mlp(role.layer) && !model.experts.beside_mlp) {
    stem += "_shexp";
  }
  const std::string prefix = role.layer < 0 ? "" : fmt::format("blk.{}.", role.layer);
  return fmt::format("{}{}{}", prefix, stem, role.bias ? ".bias" : name.suffix);
}

}  // namespace bitwright::gguf
