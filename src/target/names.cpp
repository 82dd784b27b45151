#include "target/names.h"

#include <fmt/format.h>

#include "target/experts.h"

namespace bitwright {
namespace {

std::string_view mlp_projection(Kind kind) {
  if (kind == Kind::Gate) return "gate_proj";
  if (kind == Kind::Up) return "up_proj";
  return kind == Kind::Down ? "down_proj" : "";
}

std::string in_layer(Role role, std::string_view name, const Placement& placement) {
  return fmt::format("{}layers.{}.{}", placement.decoder, role.layer, name);
}

// What comes before the names within a layer. Multi-token prediction may lie outside the decoder.
std::string layer_prefix(Role role, const Source& source, const Placement& placement) {
  const std::string& norm = source.tensors().at({role.layer, Kind::AttentionNorm}).name;
  if (norm.starts_with(kMtpRoot)) return norm.substr(0, norm.rfind("input_layernorm"));
  return in_layer(role, "", placement);
}

// A source may keep a tied table under the head's name, and its router under any of several.
std::string usual_name(Role role, const Source& source, const Placement& placement) {
  if (role == kHead) return std::string(placement.head);
  if (role == kEmbedding) return fmt::format("{}embed_tokens.weight", placement.decoder);
  if (role.kind == Kind::Router) {
    const ExpertNames& names = expert_names(source.architecture());
    return fmt::format("{}{}{}.{}", layer_prefix(role, source, placement), names.block,
                       names.router, role.bias ? "e_score_correction_bias" : "weight");
  }
  const std::string& name = source.tensors().at(role).name;
  if (name.starts_with(kMtpRoot) || role.kind == Kind::Score || role.kind == Kind::ScoreHidden)
    return name;
  return fmt::format("{}{}", placement.decoder, base_name(name));
}

std::string mlx_name(Role role, const Source& source, const Placement& placement) {
  const Architecture& model = source.architecture();
  if (role.kind == Kind::KeyUp) return in_layer(role, "self_attn.embed_q.weight", placement);
  if (role.kind == Kind::ValueUp) return in_layer(role, "self_attn.unembed_out.weight", placement);
  const std::string_view projection = mlp_projection(role.kind);
  if (projection.empty() || (role.expert < 0 && model.experts.replace_mlp(role.layer))) {
    return usual_name(role, source, placement);
  }
  std::string block = "mlp";
  if (role.expert >= 0) {
    block = fmt::format("{}{}", expert_names(model).block, expert_names(model).mlx_stack);
  }
  return in_layer(role, fmt::format("{}.{}.{}", block, projection, role.bias ? "bias" : "weight"),
                  placement);
}

// A source may hold its experts in any of several layouts, but runtimes take one for each family.
Place expert_place(Role role, const Source& source, const Placement& placement) {
  const Shape shape = source.shape(role);
  const ExpertNames& names = expert_names(source.architecture());
  const std::string block = layer_prefix(role, source, placement) + std::string(names.block);
  std::string_view projection = role.kind == Kind::Gate ? names.gate : names.up;
  if (role.kind == Kind::Down) projection = names.down;
  if (!names.stacked) {
    return {{shape}, fmt::format("{}experts.{}.{}", block, role.expert, projection)};
  }
  const std::int64_t parts = role.kind == Kind::Down ? 1 : 2;
  TensorSlot slot = stacked_slot(role, {parts * shape.rows, shape.cols}, source.architecture());
  if (role.kind == Kind::Up) slot.first_row += shape.rows;
  return {slot, block + std::string(projection)};
}

}  // namespace

Places mlx_places(const Source& source, const Placement& placement) {
  const Architecture& model = source.architecture();
  Places places;
  for (const auto& [role, tensor] : source.tensors()) {
    if (role.layer >= model.layers) break;
    Place& place = places[role];
    place = {stacked_slot(role, tensor.shape, model), mlx_name(role, source, placement)};
    if (role.kind == Kind::DeltaConvolution) place.unit_axis = 2;
    if (model.delta.key_heads == 0) place.centre = tensor.centre;  // Qwen3.5's are plain norms here
  }
  return places;
}

Places source_places(const Source& source) {
  const Placement placement = source.tower().empty() ? Placement{} : source.wrapper()->placement;
  std::map<std::string_view, std::int64_t> rows;
  for (const auto& [role, tensor] : source.tensors()) rows[tensor.name] += tensor.shape.rows;

  Places places;
  for (const auto& [role, tensor] : source.tensors()) {
    Place& place = places[role];
    if (role.expert >= 0) {
      place = expert_place(role, source, placement);
    } else {
      place = {{{rows[tensor.name], tensor.shape.cols}, tensor.first_row},
               usual_name(role, source, placement)};
    }
    if (role.kind == Kind::DeltaConvolution) place.unit_axis = 1;
    place.centre = tensor.centre;
    if (!source.architecture().has_head && !source.has(kScore))
      place.name = std::string(base_name(place.name));
  }
  return places;
}

bool is_in_mtp_layer(std::string_view name, std::string_view prefix, const Source& source) {
  for (int i = 0; i < source.stored_mtp_layers(); ++i) {
    if (name.starts_with(fmt::format("{}{}.", prefix, source.architecture().layers + i))) {
      return true;
    }
  }
  return false;
}

bool is_unused_by_sharing(std::string_view name, std::string_view pattern,
                          const Architecture& model) {
  for (int layer = model.layers - model.sharing_layers; layer < model.layers; ++layer) {
    for (const char part : {'k', 'v'}) {
      if (name.starts_with(fmt::format(fmt::runtime(pattern), layer, part))) return true;
    }
  }
  return false;
}

}  // namespace bitwright
