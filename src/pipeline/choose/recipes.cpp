#include "pipeline/choose/recipes.h"

#include <algorithm>

#include "base/error.h"
#include "pipeline/choose/menus.h"
#include "pipeline/choose/published_plan.h"

namespace bitwright {
namespace {

/// The base width was asked for by name. Any other rises to one on the format's default menu, which
/// its runtime has kernels for.
int offered_bits(const Target& target, int bits, int base) {
  if (bits == base) return bits;
  int least = kFloatBits;
  for (const Codec& codec : target.default_menu()) {
    if (codec.bits >= bits) least = std::min(least, codec.bits);
  }
  return least;
}

/// Where the runtime fuses matrices under different rules, the narrowest holds, so that the bulk
/// of the weights keeps the base width.
Width unit_width(const Catalog& catalog, std::size_t unit, int base) {
  const bool has_experts = catalog.source().extent().experts > 0;
  Width narrowest{.bits = kFloatBits};
  for (const Role role : catalog.roles(unit)) {
    const Width width = width_by_role(duty_of(catalog.source(), role), base, has_experts);
    if (width.bits < narrowest.bits) narrowest = width;
  }
  return narrowest;
}

std::vector<Codec> codecs_for_bits(const Catalog& catalog, const Target& target,
                                   const Request& request, int base) {
  const std::optional<int> group = request.options.group_size;
  std::vector<Codec> codecs(catalog.size(), target.codec_for_bits(base, group));
  if (request.recipe == Recipe::Uniform) return codecs;
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    const Width width = unit_width(catalog, unit, base);
    codecs[unit] =
        codec_near(target, offered_bits(target, width.bits, base), group ? group : width.group);
  }
  return codecs;
}

std::vector<Codec> codecs_for_scheme(const Catalog& catalog, const Target& target,
                                     std::string_view scheme) {
  std::vector<Codec> codecs(catalog.size(), target.codec_for_scheme(scheme));
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    if (!scheme_covers(catalog.roles(unit).front())) codecs[unit] = target.default_menu().back();
  }
  return codecs;
}

/// As in llama.cpp's preset, MXFP4 is for routed experts alone.
std::vector<Codec> codecs_for_type(const Catalog& catalog, const Target& target,
                                   const Codec& type) {
  std::vector<Codec> codecs(catalog.size(), type);
  for (std::size_t unit = 0; type.is_mxfp4() && unit < catalog.size(); ++unit) {
    if (catalog.roles(unit).front().expert < 0)
      codecs[unit] = target.codec_for_bits(8, std::nullopt);
  }
  return codecs;
}

/// Unlike a recipe's types, those of a plan have no fallback.
std::vector<Codec> codecs_for_plan(Catalog& catalog, const Target& target, const PlanFile& plan) {
  std::vector<Codec> codecs;
  for (const std::string& type : planned_types(plan, catalog.table.units)) {
    catalog.pin(codecs.size(), type);
    catalog.table.units[codecs.size()].pinned.reset();
    codecs.push_back(target.codec(type));
  }
  return codecs;
}

std::vector<Codec> codecs_as_stored(const Catalog& catalog, const Target& target,
                                    const StoredTypes& stored) {
  std::vector<Codec> codecs;
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    const std::string name = target.gguf_name(catalog.roles(unit).front());
    const auto found = stored.find(name);
    const std::int64_t weights = catalog.table.units[unit].parameters;
    if (found == stored.end() || found->second.weights != weights)
      refuse("the plan does not fit this model; it has no {} with {} weights", name, weights);
    codecs.push_back(target.codec(found->second.type));
  }
  return codecs;
}

std::vector<Codec> wanted_codecs(Catalog& catalog, const Target& target, const Request& request,
                                 const Rung& rung, Progress& progress) {
  if (!rung.type.empty()) return codecs_for_type(catalog, target, target.codec(rung.type));
  if (request.plan) return codecs_for_plan(catalog, target, *request.plan);
  if (request.stored_types) return codecs_as_stored(catalog, target, *request.stored_types);
  if (request.mix) return codecs_for_mix(catalog, target, *request.mix, progress);
  if (rung.bits) return codecs_for_bits(catalog, target, request, *rung.bits);
  return codecs_for_scheme(catalog, target, request.options.goal.scheme);
}

/// A fallback never rounds inputs in a way that was not asked for, and gives a whole row one scale
/// only if no group is legal at that width.
void offer_with_fallbacks(Catalog& catalog, std::size_t unit, const Codec& wanted) {
  if (catalog.table.units[unit].pinned || catalog.offer(unit, wanted)) return;
  const std::vector<Codec> menu = catalog.default_menu(unit);
  for (const Codec& codec : menu) {
    const auto grouped = [&](const Codec& other) {
      return other.bits == codec.bits && other.group > 0;
    };
    if (codec.group == 0 && std::ranges::any_of(menu, grouped)) continue;
    if (!codec.quantizes_inputs() || codec.inputs == wanted.inputs) {
      catalog.offer(unit, codec);
    }
  }
}

}  // namespace

Duty duty_of(const NamedWeights& source, Role role) {
  switch (role.kind) {
    case Kind::Embedding:
    case Kind::LayerEmbedding:
    case Kind::NgramTable:
    case Kind::MtpEmbedding: return Duty::Embedding;
    case Kind::Head:
    case Kind::MtpHead: return Duty::Head;
    case Kind::MtpProjection: return Duty::MtpProjection;
    case Kind::Gate:
    case Kind::Up:
    case Kind::Down: break;
    default: return Duty::Attention;
  }
  const bool down = role.kind == Kind::Down;
  if (role.expert >= 0) return down ? Duty::ExpertDown : Duty::ExpertGateUp;
  if (source.is_shared_expert(role)) return Duty::SharedExpert;
  return down ? Duty::MlpDown : Duty::MlpGateUp;
}

Choice choose_fixed(Catalog& catalog, const Target& target, const Request& request,
                    const Rung& rung, Progress& progress) {
  for (CostUnit& unit : catalog.table.units) unit.options.clear();  // those of another rung
  std::vector<Codec> wanted = wanted_codecs(catalog, target, request, rung, progress);
  for (std::size_t unit = 0; request.options.goal.plan.empty() && unit < catalog.size(); ++unit) {
    const std::optional<Codec> stored = catalog.source_codec(unit);
    if (stored && wanted[unit].bits >= stored->bits) wanted[unit] = *stored;
  }
  apply_pins(catalog, target, request, progress);
  std::vector<Wish> wishes;
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    if (catalog.roles(unit).front().layer >= catalog.source().extent().layers) {
      // Where prediction layers can only be float, the target has said so.
      if (const auto menu = catalog.default_menu(unit); menu.size() == 1) wanted[unit] = menu[0];
    }
    offer_with_fallbacks(catalog, unit, wanted[unit]);
    wishes.push_back({.type = wanted[unit].name, .bits = wanted[unit].bits});
  }
  return follow_recipe(catalog.table, wishes, progress);
}

}  // namespace bitwright
