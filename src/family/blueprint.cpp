#include "family/blueprint.h"

#include <fmt/ranges.h>

#include <array>
#include <ranges>

namespace bitwright {

// Each is defined in architectures/, in the file of its name.
Blueprint granite_blueprint(const Config& config);
Blueprint granitemoehybrid_blueprint(const Config& config);
Blueprint llama_blueprint(const Config& config);
Blueprint mistral_blueprint(const Config& config);
Blueprint qwen2_blueprint(const Config& config);
Blueprint qwen3_blueprint(const Config& config);

namespace {

using Family = std::pair<std::string_view, Blueprint (*)(const Config&)>;

constexpr std::array kFamilies{
    Family{"granite", granite_blueprint}, Family{"granitemoehybrid", granitemoehybrid_blueprint},
    Family{"llama", llama_blueprint},     Family{"mistral", mistral_blueprint},
    Family{"qwen2", qwen2_blueprint},     Family{"qwen3", qwen3_blueprint},
};

Shape weight_shape(Kind kind, const Architecture& model) {
  switch (kind) {
    case Kind::Embedding:
    case Kind::Head: return {model.vocabulary, model.hidden};
    case Kind::Query: return {model.heads * model.head_dim, model.hidden};
    case Kind::Key:
    case Kind::Value: return {model.kv_heads * model.head_dim, model.hidden};
    case Kind::Output: return {model.hidden, model.heads * model.head_dim};
    case Kind::Gate:
    case Kind::Up: return {model.intermediate, model.hidden};
    case Kind::Down: return {model.hidden, model.intermediate};
    case Kind::QueryNorm:
    case Kind::KeyNorm: return {1, model.head_dim};
    case Kind::AttentionNorm:
    case Kind::MlpNorm:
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
  const std::string problem = model_type
                                  ? fmt::format("model_type {:?} is not supported", *model_type)
                                  : "model_type is missing";
  config.reject(fmt::format("{}; the supported ones are {}", problem,
                            fmt::join(std::views::keys(kFamilies), ", ")));
}

Shape shape_of(Role role, const Architecture& architecture) {
  const Shape weight = weight_shape(role.kind, architecture);
  return role.bias ? Shape{1, weight.rows} : weight;
}

}  // namespace bitwright
