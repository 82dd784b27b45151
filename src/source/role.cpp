#include "source/role.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace bitwright {
namespace {

enum class Form : std::uint8_t { Vector, BareVector, Matrix, FloatMatrix };

struct KindRow {
  Kind kind;
  std::string_view name;
  Form form;
};

constexpr std::array kKinds{
    KindRow{Kind::Embedding, "embedding", Form::Matrix},
    KindRow{Kind::LayerEmbedding, "layer_embedding", Form::Matrix},
    KindRow{Kind::LayerInputProjection, "layer_input_projection", Form::FloatMatrix},
    KindRow{Kind::LayerInputNorm, "layer_input_norm", Form::Vector},
    KindRow{Kind::MtpEmbedding, "mtp_embedding", Form::Matrix},
    KindRow{Kind::MtpEmbeddingNorm, "mtp_embedding_norm", Form::Vector},
    KindRow{Kind::MtpHiddenNorm, "mtp_hidden_norm", Form::Vector},
    KindRow{Kind::MtpProjection, "mtp_projection", Form::Matrix},
    KindRow{Kind::NgramTable, "ngram_table", Form::Matrix},
    KindRow{Kind::NgramKey, "ngram_key", Form::FloatMatrix},
    KindRow{Kind::NgramValue, "ngram_value", Form::FloatMatrix},
    KindRow{Kind::NgramKeyNorm, "ngram_key_norm", Form::Vector},
    KindRow{Kind::NgramQueryNorm, "ngram_query_norm", Form::Vector},
    KindRow{Kind::NgramOutputNorm, "ngram_output_norm", Form::Vector},
    KindRow{Kind::NgramConvolution, "ngram_convolution", Form::FloatMatrix},
    KindRow{Kind::AttentionNorm, "attention_norm", Form::Vector},
    KindRow{Kind::AttentionMixDown, "attention_mix_down", Form::FloatMatrix},
    KindRow{Kind::AttentionMixUp, "attention_mix_up", Form::FloatMatrix},
    KindRow{Kind::AttentionInject, "attention_inject", Form::FloatMatrix},
    KindRow{Kind::MixerInput, "mixer_input", Form::Matrix},
    KindRow{Kind::DeltaInput, "delta_input", Form::Matrix},
    KindRow{Kind::DeltaGate, "delta_gate", Form::Matrix},
    KindRow{Kind::DeltaBeta, "delta_beta", Form::Matrix},
    KindRow{Kind::DeltaAlpha, "delta_alpha", Form::Matrix},
    KindRow{Kind::Convolution, "convolution", Form::FloatMatrix},
    KindRow{Kind::Decay, "decay", Form::BareVector},
    KindRow{Kind::Step, "step", Form::BareVector},
    KindRow{Kind::Skip, "skip", Form::BareVector},
    KindRow{Kind::MixerNorm, "mixer_norm", Form::Vector},
    KindRow{Kind::DeltaOutput, "delta_output", Form::Matrix},
    KindRow{Kind::MixerOutput, "mixer_output", Form::Matrix},
    KindRow{Kind::QueryDown, "query_down", Form::Matrix},
    KindRow{Kind::QueryDownNorm, "query_down_norm", Form::Vector},
    KindRow{Kind::Query, "query", Form::Matrix},
    KindRow{Kind::LatentDown, "latent_down", Form::Matrix},
    KindRow{Kind::LatentNorm, "latent_norm", Form::Vector},
    KindRow{Kind::LatentUp, "latent_up", Form::Matrix},
    KindRow{Kind::KeyUp, "key_up", Form::Matrix},
    KindRow{Kind::ValueUp, "value_up", Form::Matrix},
    KindRow{Kind::IndexQuery, "index_query", Form::FloatMatrix},
    KindRow{Kind::IndexKey, "index_key", Form::FloatMatrix},
    KindRow{Kind::IndexQueryNorm, "index_query_norm", Form::Vector},
    KindRow{Kind::IndexKeyNorm, "index_key_norm", Form::Vector},
    KindRow{Kind::IndexWeights, "index_weights", Form::FloatMatrix},
    KindRow{Kind::Key, "key", Form::Matrix},
    KindRow{Kind::Value, "value", Form::Matrix},
    KindRow{Kind::AttentionGate, "attention_gate", Form::Matrix},
    KindRow{Kind::Sinks, "sinks", Form::BareVector},
    KindRow{Kind::QueryNorm, "query_norm", Form::Vector},
    KindRow{Kind::KeyNorm, "key_norm", Form::Vector},
    KindRow{Kind::Output, "output", Form::Matrix},
    KindRow{Kind::AttentionPostNorm, "attention_post_norm", Form::Vector},
    KindRow{Kind::MlpNorm, "mlp_norm", Form::Vector},
    KindRow{Kind::MlpMixDown, "mlp_mix_down", Form::FloatMatrix},
    KindRow{Kind::MlpMixUp, "mlp_mix_up", Form::FloatMatrix},
    KindRow{Kind::MlpInject, "mlp_inject", Form::FloatMatrix},
    KindRow{Kind::ExpertNorm, "expert_norm", Form::Vector},
    KindRow{Kind::RouterNorm, "router_norm", Form::BareVector},
    KindRow{Kind::ExpertScales, "expert_scales", Form::BareVector},
    KindRow{Kind::SharedGate, "shared_gate", Form::FloatMatrix},
    KindRow{Kind::Router, "router", Form::FloatMatrix},
    KindRow{Kind::Gate, "gate", Form::Matrix},
    KindRow{Kind::Up, "up", Form::Matrix},
    KindRow{Kind::Down, "down", Form::Matrix},
    KindRow{Kind::DensePostNorm, "dense_post_norm", Form::Vector},
    KindRow{Kind::ExpertPostNorm, "expert_post_norm", Form::Vector},
    KindRow{Kind::MlpPostNorm, "mlp_post_norm", Form::Vector},
    KindRow{Kind::LayerGate, "layer_gate", Form::Matrix},
    KindRow{Kind::LayerOutput, "layer_output", Form::Matrix},
    KindRow{Kind::LayerPostNorm, "layer_post_norm", Form::Vector},
    KindRow{Kind::LayerScale, "layer_scale", Form::BareVector},
    KindRow{Kind::MtpHeadNorm, "mtp_head_norm", Form::Vector},
    KindRow{Kind::MtpHead, "mtp_head", Form::Matrix},
    KindRow{Kind::FinalNorm, "final_norm", Form::Vector},
    KindRow{Kind::FinalMixDown, "final_mix_down", Form::FloatMatrix},
    KindRow{Kind::FinalMixUp, "final_mix_up", Form::FloatMatrix},
    KindRow{Kind::ScoreHidden, "score_hidden", Form::FloatMatrix},
    KindRow{Kind::Score, "score", Form::FloatMatrix},
    KindRow{Kind::Head, "head", Form::Matrix},
};
static_assert(kKinds.size() == static_cast<std::size_t>(Kind::Head) + 1);
static_assert(std::ranges::is_sorted(kKinds, {}, &KindRow::kind));

const KindRow& row_of(Kind kind) { return kKinds.at(static_cast<std::size_t>(kind)); }

}  // namespace

bool is_matrix(Role role) { return !role.bias && row_of(role.kind).form == Form::Matrix; }

bool is_bare(Role role) { return row_of(role.kind).form == Form::BareVector; }

bool is_vector(Role role) {
  return role.bias || is_bare(role) || row_of(role.kind).form == Form::Vector;
}

std::string to_string(Role role) {
  const std::string layer = role.layer < 0 ? "" : fmt::format("{}.", role.layer);
  const std::string expert = role.expert < 0 ? "" : fmt::format("expert.{}.", role.expert);
  const std::string part = role.part < 0 ? "" : fmt::format("part.{}.", role.part);
  return fmt::format("{}{}{}{}{}", layer, expert, part, row_of(role.kind).name,
                     role.bias ? ".bias" : "");
}

}  // namespace bitwright
