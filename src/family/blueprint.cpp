#include "family/blueprint.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "family/wrapper.h"

namespace bitwright {

// Each is defined in architectures/, in the file of its name.
Blueprint deepseek_v3_blueprint(const Config& config);
Blueprint gemma3_blueprint(const Config& config);
Blueprint gemma4_blueprint(const Config& config);
Blueprint glm_moe_dsa_blueprint(const Config& config);
Blueprint granite_blueprint(const Config& config);
Blueprint granitemoe_blueprint(const Config& config);
Blueprint granitemoehybrid_blueprint(const Config& config);
Blueprint llama_blueprint(const Config& config);
Blueprint ministral3_blueprint(const Config& config);
Blueprint mistral_blueprint(const Config& config);
Blueprint mixtral_blueprint(const Config& config);
Blueprint qwen2_blueprint(const Config& config);
Blueprint qwen3_blueprint(const Config& config);
Blueprint qwen3_5_blueprint(const Config& config);
Blueprint qwen3_5_moe_blueprint(const Config& config);
Blueprint qwen3_moe_blueprint(const Config& config);
Blueprint qwen3_vl_blueprint(const Config& config);

namespace {

using Family = std::pair<std::string_view, Blueprint (*)(const Config&)>;

constexpr std::array kFamilies{
    Family{"deepseek_v3", deepseek_v3_blueprint},
    Family{"gemma3_text", gemma3_blueprint},
    Family{"gemma4_text", gemma4_blueprint},
    Family{"glm_moe_dsa", glm_moe_dsa_blueprint},
    Family{"granite", granite_blueprint},
    Family{"granitemoe", granitemoe_blueprint},
    Family{"granitemoehybrid", granitemoehybrid_blueprint},
    Family{"llama", llama_blueprint},
    Family{"ministral3", ministral3_blueprint},
    Family{"mistral", mistral_blueprint},
    Family{"mixtral", mixtral_blueprint},
    Family{"qwen2", qwen2_blueprint},
    Family{"qwen3", qwen3_blueprint},
    Family{"qwen3_5", qwen3_5_blueprint},
    Family{"qwen3_5_moe", qwen3_5_moe_blueprint},
    Family{"qwen3_5_moe_text", qwen3_5_moe_blueprint},
    Family{"qwen3_5_text", qwen3_5_blueprint},
    Family{"qwen3_moe", qwen3_moe_blueprint},
    Family{"qwen3_vl_text", qwen3_vl_blueprint},
};

std::int64_t mlp_width(Role role, const Architecture& model) {
  if (role.expert >= 0) return model.experts.width;
  const bool shared = model.experts.replace_mlp(role.layer) && !model.experts.beside_mlp;
  return shared ? model.experts.shared_width : model.dense_width(role.layer);
}

Shape weight_shape(Role role, const Architecture& model) {
  const Latent& latent = model.latent;
  const Indexer& indexer = model.indexer;
  const Delta& delta = model.delta;
  const std::int64_t convolved = 2 * delta.key_channels() + delta.value_channels();
  const Heads cached = model.heads_in(std::max(role.layer, 0));
  switch (role.kind) {
    case Kind::Embedding:
    case Kind::MtpEmbedding:
    case Kind::MtpHead:
    case Kind::Head: return {model.vocabulary, model.hidden};
    case Kind::ScoreHidden: return {model.hidden, model.hidden};
    case Kind::Score: return {std::ssize(model.classifier.labels), model.hidden};
    case Kind::LayerEmbedding: return {model.vocabulary, model.layers * model.layer_input};
    case Kind::LayerInputProjection: return {model.layers * model.layer_input, model.hidden};
    case Kind::LayerInputNorm: return {1, model.layer_input};
    case Kind::LayerGate: return {model.layer_input, model.hidden};
    case Kind::LayerOutput: return {model.hidden, model.layer_input};
    case Kind::LayerScale: return {1, 1};
    case Kind::DeltaInput: return {convolved, model.hidden};
    case Kind::DeltaGate: return {delta.value_channels(), model.hidden};
    case Kind::DeltaBeta:
    case Kind::DeltaAlpha: return {delta.value_heads, model.hidden};
    case Kind::DeltaConvolution: return {convolved, delta.taps};
    case Kind::DeltaDecay:
    case Kind::DeltaStep: return {1, delta.value_heads};
    case Kind::DeltaNorm: return {1, delta.value_width};
    case Kind::DeltaOutput: return {model.hidden, delta.value_channels()};
    case Kind::ExpertScales: return {1, model.experts.count};
    case Kind::MtpProjection: return {model.hidden, 2 * model.hidden};
    case Kind::QueryDown: return {latent.query_rank, model.hidden};
    case Kind::QueryDownNorm: return {1, latent.query_rank};
    case Kind::Query:
      return {model.heads * cached.width * (model.gated_queries ? 2 : 1),
              latent.query_rank > 0 ? latent.query_rank : model.hidden};
    case Kind::LatentDown: return {latent.rank + latent.rope_width, model.hidden};
    case Kind::LatentNorm: return {1, latent.rank};
    case Kind::LatentUp:
      return {model.heads * (latent.key_width + latent.value_width), latent.rank};
    case Kind::KeyUp: return {model.heads * latent.rank, latent.key_width};
    case Kind::ValueUp: return {model.heads * latent.value_width, latent.rank};
    case Kind::IndexQuery: return {indexer.heads * indexer.width, latent.query_rank};
    case Kind::IndexKey: return {indexer.width, model.hidden};
    case Kind::IndexKeyNorm: return {1, indexer.width};
    case Kind::IndexWeights: return {indexer.heads, model.hidden};
    case Kind::Key:
    case Kind::Value: return {cached.count * cached.width, model.hidden};
    case Kind::Output:
      return {model.hidden, model.heads * (latent.rank > 0 ? latent.value_width : cached.width)};
    case Kind::Router: return {model.experts.count, model.hidden};
    case Kind::Gate:
    case Kind::Up: return {mlp_width(role, model), model.hidden};
    case Kind::Down: return {model.hidden, mlp_width(role, model)};
    case Kind::QueryNorm:
    case Kind::KeyNorm: return {1, cached.width};
    case Kind::MtpEmbeddingNorm:
    case Kind::MtpHiddenNorm:
    case Kind::AttentionNorm:
    case Kind::AttentionPostNorm:
    case Kind::MlpNorm:
    case Kind::ExpertNorm:
    case Kind::RouterNorm:
    case Kind::SharedGate:
    case Kind::DensePostNorm:
    case Kind::ExpertPostNorm:
    case Kind::MlpPostNorm:
    case Kind::LayerPostNorm:
    case Kind::MtpHeadNorm:
    case Kind::FinalNorm: break;
  }
  return {1, model.hidden};
}

}  // namespace

Blueprint read_blueprint(const Config& config) {
  const auto model_type = config.text("model_type");
  for (const auto& [name, read] : kFamilies) {
    if (model_type == name) return read(config);
  }
  if (!model_type) config.reject("model_type is missing");
  reject_family(config, *model_type);
}

// A decoder's own type, such as gemma3_text, is listed under that of its vision model.
void reject_family(const Config& config, std::string_view model_type) {
  std::set<std::string_view> names;
  for (std::string_view name : std::views::keys(kFamilies)) {
    if (!name.ends_with("_text")) names.insert(name);
  }
  for (const Wrapper& wrapper : wrappers()) names.insert(wrapper.model_type);
  config.reject(fmt::format(
      "model_type {:?} is not supported; the supported ones are {}. For another, use the "
      "runtime's own converter",
      model_type, fmt::join(names, ", ")));
}

Shape shape_of(Role role, const Architecture& architecture) {
  const Shape weight = weight_shape(role, architecture);
  return role.bias && !is_vector({.kind = role.kind}) ? Shape{1, weight.rows} : weight;
}

}  // namespace bitwright
