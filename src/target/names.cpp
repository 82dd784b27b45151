#include "target/names.h"

#include <fmt/format.h>

#include "target/formats.h"

namespace bitwright {
namespace {

// What comes before the names within a layer. Multi-token prediction may lie outside the decoder.
std::string layer_prefix(int layer, const Source& source, const Placement& placement) {
  const std::optional<MtpLayer>& mtp = source.blueprint().mtp;
  const int extra = layer - source.architecture().layers;
  if (extra >= 0 && !mtp->root.empty()) return fmt::format("{}layers.{}.", mtp->root, extra);
  return fmt::format("{}layers.{}.", placement.decoder, layer);
}

// A source may keep a tied table under the head's name, and its experts in any of several layouts.
Place published_place(Role role, const Source& source, const Placement& placement,
                      const ExpertLayout& layout) {
  const Blueprint& blueprint = source.blueprint();
  const SourceTensor& tensor = source.tensors().at(role);
  Place place{.values = tensor.values, .unit_axis = is_convolution(role) ? 1 : 0};
  const auto name_by = [&](std::string_view pattern, std::string_view suffix = "") {
    place.name = fmt::format("{}{}{}", layer_prefix(role.layer, source, placement),
                             fmt::format(fmt::runtime(pattern), role.expert), suffix);
    return place;
  };
  if (role.kind == Kind::Router)
    return name_by(role.bias ? blueprint.router_biases.front() : layout.router);
  if (role.kind == Kind::NgramTable) return name_by(blueprint.ngram_table, ".weight");
  if (role.expert >= 0) {
    if (layout.is_stacked()) place.slices = source.architecture().experts.count;
    place.transposed = layout.input_major && !role.bias;
    place.interleaved = layout.interleaved;
    if (place.interleaved) place.rows = tensor.rows;
    return name_by(layout.pattern(role.kind), role.bias ? "_bias" : "");
  }
  place.interleaved = !tensor.rows.is_contiguous();
  if (place.interleaved) place.rows = tensor.rows;
  if (role == kHead) {
    place.name = placement.head;
  } else if (role == kEmbedding) {
    place.name = fmt::format("{}{}.weight", placement.decoder, blueprint.embedding);
  } else if (is_under_mtp_root(tensor.name, source) || role.kind == Kind::Score ||
             role.kind == Kind::ScoreHidden) {
    place.name = tensor.name;
  } else {
    place.name = fmt::format("{}{}", placement.decoder, base_name(tensor.name));
  }
  return place;
}

std::string_view mlp_projection(Kind kind) {
  if (kind == Kind::Gate) return "gate_proj";
  return kind == Kind::Up ? "up_proj" : "down_proj";
}

Place mlx_place(Role role, const Source& source, const Placement& placement) {
  const Architecture& model = source.architecture();
  const MlxClass& own = formats_of(source).mlx;
  if (role.layer >= model.layers) return {};
  Place place = published_place(role, source, placement, written_layout(source));
  if (role == kHead || role.kind == Kind::Score || role.kind == Kind::ScoreHidden) return place;
  const std::string prefix =
      role.layer < 0 ? std::string(placement.decoder) : layer_prefix(role.layer, source, placement);
  place.name.erase(0, prefix.size());
  place.slices = head_slices(role, model);
  if (is_convolution(role)) place.unit_axis = 2;
  if (role.kind == Kind::KeyUp) place.name = "self_attn.embed_q.weight";
  if (role.kind == Kind::ValueUp) place.name = "self_attn.unembed_out.weight";
  if (role.expert >= 0) {
    place = {.name = projection_name(own.experts, role), .slices = model.experts.count};
  }
  if (own.place != nullptr) own.place(source, role, place);
  place.name.insert(0, prefix);
  return place;
}

}  // namespace

std::string projection_name(std::string_view module, Role role) {
  return fmt::format("{}.{}.{}", module, mlp_projection(role.kind), role.bias ? "bias" : "weight");
}

Places mlx_places(const Source& source) { return mlx_places(source, {source.blueprint().root}); }

Places mlx_places(const Source& source, const Placement& placement) {
  return place_roles(source, [&](Role role) { return mlx_place(role, source, placement); });
}

ExpertLayout written_layout(const Source& source) {
  const std::vector<ExpertLayout>& layouts = source.blueprint().expert_layouts;
  if (layouts.empty()) return {};
  ExpertLayout layout =
      layouts.at(source.tower().empty() ? formats_of(source).alone.expert_layout : 0);
  // transformers turns an input-major stack upright only if its shape does not fit already.
  const std::int64_t hidden = source.architecture().hidden;
  const std::int64_t width = source.architecture().experts.each.width;
  if (!layout.interleaved && (hidden == width || hidden == 2 * width)) layout.input_major = false;
  return layout;
}

Places source_places(const Source& source, const ExpertLayout& layout) {
  const Placement placement =
      source.tower().empty() ? Placement{source.blueprint().root} : source.wrapper()->placement;
  const bool bare = !source.architecture().has_head && !source.has(kScore);
  return place_roles(source, [&](Role role) {
    Place place = published_place(role, source, placement, layout);
    if (bare) place.name = std::string(base_name(place.name));
    return place;
  });
}

bool has_stacked_experts(const Source& source) {
  return source.architecture().experts.count > 0 && written_layout(source).is_stacked();
}

bool is_under_mtp_root(std::string_view name, const Source& source) {
  const std::optional<MtpLayer>& mtp = source.blueprint().mtp;
  return mtp && !mtp->root.empty() && name.starts_with(mtp->root);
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
  for (int layer = 0; layer < model.layers; ++layer) {
    if (!model.attention_in(layer).cache_owner) continue;
    for (const char part : {'k', 'v'}) {
      if (name.starts_with(fmt::format(fmt::runtime(pattern), layer, part))) return true;
    }
  }
  return false;
}

}  // namespace bitwright
