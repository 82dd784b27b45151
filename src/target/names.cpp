#include "target/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "target/experts.h"

namespace bitwright {
namespace {

constexpr std::string_view kModelPrefix = "model.";

std::string full_name(Role role, std::string_view module) {
  const std::string layer = role.layer < 0 ? "" : fmt::format("model.layers.{}.", role.layer);
  const char* bias = role.kind == Kind::Router ? "e_score_correction_bias" : "bias";
  return fmt::format("{}{}.{}", layer, module, role.bias ? bias : "weight");
}

std::string mlx_module(Role role, const Architecture& model) {
  static const std::map<Kind, std::string_view> kModules{
      {Kind::Embedding, "model.embed_tokens"},
      {Kind::AttentionNorm, "input_layernorm"},
      {Kind::QueryDown, "self_attn.q_a_proj"},
      {Kind::QueryDownNorm, "self_attn.q_a_layernorm"},
      {Kind::Query, "self_attn.q_proj"},
      {Kind::LatentDown, "self_attn.kv_a_proj_with_mqa"},
      {Kind::LatentNorm, "self_attn.kv_a_layernorm"},
      {Kind::LatentUp, "self_attn.kv_b_proj"},
      {Kind::KeyUp, "self_attn.embed_q"},
      {Kind::ValueUp, "self_attn.unembed_out"},
      {Kind::IndexQuery, "self_attn.indexer.wq_b"},
      {Kind::IndexKey, "self_attn.indexer.wk"},
      {Kind::IndexKeyNorm, "self_attn.indexer.k_norm"},
      {Kind::IndexWeights, "self_attn.indexer.weights_proj"},
      {Kind::Key, "self_attn.k_proj"},
      {Kind::Value, "self_attn.v_proj"},
      {Kind::QueryNorm, "self_attn.q_norm"},
      {Kind::KeyNorm, "self_attn.k_norm"},
      {Kind::Output, "self_attn.o_proj"},
      {Kind::MlpNorm, "post_attention_layernorm"},
      {Kind::FinalNorm, "model.norm"},
      {Kind::Head, "lm_head"},
  };
  static const std::map<Kind, std::string_view> kProjections{
      {Kind::Gate, "gate_proj"}, {Kind::Up, "up_proj"}, {Kind::Down, "down_proj"}};
  if (role.kind == Kind::Query && model.latent.query_rank > 0) return "self_attn.q_b_proj";
  if (kModules.contains(role.kind)) return std::string(kModules.at(role.kind));
  if (!model.experts.replace_mlp(role.layer)) {
    return fmt::format("mlp.{}", kProjections.at(role.kind));
  }
  const ExpertNames& names = expert_names(model);
  if (role.kind == Kind::Router) return fmt::format("{}.{}", names.block, names.router);
  return fmt::format("{}.{}.{}", names.block, role.expert < 0 ? "shared_experts" : "switch_mlp",
                     kProjections.at(role.kind));
}

// A source may hold its experts in any of several layouts, but runtimes take one for each family.
Place expert_place(Role role, Shape shape, const Architecture& model) {
  const ExpertNames& names = expert_names(model);
  std::string_view projection = role.kind == Kind::Gate ? names.gate : names.up;
  if (role.kind == Kind::Down) projection = names.down;
  if (!names.stacked) {
    return {{shape},
            full_name(role, fmt::format("{}.experts.{}.{}", names.block, role.expert, projection))};
  }
  const std::int64_t parts = role.kind == Kind::Down ? 1 : 2;
  Slot slot = stacked_slot(role, {parts * shape.rows, shape.cols}, model);
  if (role.kind == Kind::Up) slot.first_row += shape.rows;
  return {slot, full_name(role, fmt::format("{}.{}", names.block, projection))};
}

}  // namespace

Places mlx_places(const Source& source, std::string_view prefix) {
  const Architecture& model = source.architecture();
  Places places;
  for (const auto& [role, tensor] : source.tensors()) {
    if (role.layer >= model.layers) break;
    places[role] = {stacked_slot(role, tensor.shape, model),
                    std::string(prefix) + full_name(role, mlx_module(role, model))};
  }
  return places;
}

Places source_places(const Source& source) {
  const Architecture& model = source.architecture();
  std::map<std::string_view, std::int64_t> rows;
  for (const auto& [role, tensor] : source.tensors()) rows[tensor.name] += tensor.shape.rows;

  // A source may keep a tied table under the head's name, or have another prefix. Runtimes may not.
  const std::size_t source_prefix = source.tensors().at(kFinalNorm).name.rfind("norm.");
  Places places;
  for (const auto& [role, tensor] : source.tensors()) {
    Place& place = places[role];
    if (role.expert >= 0) {
      place = expert_place(role, tensor.shape, model);
    } else {
      place = {{{rows[tensor.name], tensor.shape.cols}, tensor.first_row},
               role.layer < 0 || role.kind == Kind::Router
                   ? full_name(role, mlx_module(role, model))
                   : std::string(kModelPrefix) + tensor.name.substr(source_prefix)};
    }
    if (!model.has_head) place.name = std::string(base_name(place.name));
  }
  return places;
}

std::string_view base_name(std::string_view name) {
  for (const std::string_view prefix : {kWrapperPrefix, kModelPrefix}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return name;
}

bool is_in_mtp_layer(std::string_view name, std::string_view prefix, const Source& source) {
  for (int i = 0; i < source.stored_mtp_layers(); ++i) {
    if (name.starts_with(fmt::format("{}{}.", prefix, source.architecture().layers + i))) {
      return true;
    }
  }
  return false;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

}  // namespace bitwright
