#include "target/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace bitwright {
namespace {

constexpr std::string_view kModelPrefix = "model.";

std::string llama_name(Role role) {
  static const std::map<Kind, std::string_view> kModules{
      {Kind::Embedding, "model.embed_tokens"},
      {Kind::AttentionNorm, "input_layernorm"},
      {Kind::Query, "self_attn.q_proj"},
      {Kind::Key, "self_attn.k_proj"},
      {Kind::Value, "self_attn.v_proj"},
      {Kind::QueryNorm, "self_attn.q_norm"},
      {Kind::KeyNorm, "self_attn.k_norm"},
      {Kind::Output, "self_attn.o_proj"},
      {Kind::MlpNorm, "post_attention_layernorm"},
      {Kind::Gate, "mlp.gate_proj"},
      {Kind::Up, "mlp.up_proj"},
      {Kind::Down, "mlp.down_proj"},
      {Kind::FinalNorm, "model.norm"},
      {Kind::Head, "lm_head"},
  };
  const std::string layer = role.layer < 0 ? "" : fmt::format("model.layers.{}.", role.layer);
  return fmt::format("{}{}.{}", layer, kModules.at(role.kind), role.bias ? "bias" : "weight");
}

}  // namespace

Places llama_places(const Source& source) {
  Places places;
  for (const auto& [role, tensor] : source.tensors()) {
    places[role] = {.name = llama_name(role), .shape = tensor.shape};
  }
  return places;
}

Places source_places(const Source& source) {
  std::map<std::string_view, std::int64_t> rows;
  for (const auto& [role, tensor] : source.tensors()) rows[tensor.name] += tensor.shape.rows;

  // A source may keep a tied table under the head's name, or have another prefix. Runtimes may not.
  const std::size_t source_prefix = source.tensors().at(kFinalNorm).name.rfind("norm.");
  Places places;
  for (const auto& [role, tensor] : source.tensors()) {
    std::string name = llama_name(role);
    if (role.layer >= 0) name = std::string(kModelPrefix) + tensor.name.substr(source_prefix);
    places[role] = {.name = source.architecture().has_head ? name : std::string(base_name(name)),
                    .shape = {rows[tensor.name], tensor.shape.cols},
                    .first_row = tensor.first_row};
  }
  return places;
}

std::string_view base_name(std::string_view name) {
  return name.starts_with(kModelPrefix) ? name.substr(kModelPrefix.size()) : name;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

}  // namespace bitwright
