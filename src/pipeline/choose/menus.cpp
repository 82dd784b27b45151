#include "pipeline/choose/menus.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "codec/by_name.h"
#include "plan/names.h"
#include "plan/recipe.h"
#include "plan/tuning.h"
#include "target/names.h"

namespace bitwright {
namespace {

/// One-bit types serve a budget under this many times the least that the others need.
constexpr double kNearFloor = 1.2;

/// A copy in which such options cannot be chosen, except by a unit that has no other.
CostTable without(CostTable table, const auto& is_unwanted) {
  const auto stays = [&](const TypeOption& option) {
    return !is_unwanted(option) && std::isfinite(option.cost.value_or(0));
  };
  for (CostUnit& unit : table.units) {
    if (unit.pinned || std::ranges::none_of(unit.options, stays)) continue;
    for (TypeOption& option : unit.options) {
      if (is_unwanted(option)) option.cost = std::numeric_limits<double>::infinity();
    }
  }
  return table;
}

/// The unit of `stored` for each unit of `table`.
std::vector<const CostUnit*> counterparts(const CostTable& table, const CostTable& stored) {
  std::map<std::string, const CostUnit*> by_name;
  for (const CostUnit& unit : stored.units) by_name[fold_word(unit.name)] = &unit;
  std::vector<const CostUnit*> result;
  for (const CostUnit& unit : table.units) {
    const CostUnit* match = by_name[fold_word(unit.name)];
    if (match == nullptr || match->parameters != unit.parameters) {
      refuse("--costs was measured for another model or runtime: it lacks {} with {} parameters",
             unit.name, unit.parameters);
    }
    result.push_back(match);
  }
  if (stored.units.size() != table.units.size()) {
    refuse("--costs was measured for another model: it has {} units, not {}", stored.units.size(),
           table.units.size());
  }
  return result;
}

void require_measured(const CostTable& stored, std::string_view type) {
  if (std::ranges::any_of(stored.units,
                          [&](const CostUnit& unit) { return unit.find(type).has_value(); })) {
    return;
  }
  refuse("--costs has no scores for {}; drop it from --types, or measure again", type);
}

void offer_floats_if_stranded(Catalog& catalog, Progress& progress) {
  std::vector<std::string> stranded;
  std::vector<std::string> alternatives;
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    const CostUnit& entry = catalog.table.units[unit];
    if (!entry.options.empty()) continue;
    const std::vector<Codec> legal = catalog.default_menu(unit);
    catalog.offer(unit, legal.back());
    if (entry.pinned || (!entry.linear && legal.size() == 1)) continue;
    std::ranges::copy(entry.listed(), std::back_inserter(stranded));
    alternatives.clear();
    for (const Codec& codec : legal) alternatives.push_back(codec.name);
  }
  if (stranded.empty()) return;
  progress.warn(
      fmt::format("fell back to floats where none of --types is legal: {}; the last can take {}",
                  some_of(stranded), fmt::join(alternatives, ", ")));
}

/// A unit that no pass can score is left with one option, at no cost. A prediction layer only
/// drafts tokens for the model to check, so its routed experts can be narrow.
void fix_unscored(Catalog& catalog, const Target& target, std::size_t unit) {
  const std::vector<Role>& roles = catalog.roles(unit);
  const auto scored = [&](Role role) { return catalog.source().is_measured(role); };
  if (std::ranges::any_of(roles, scored)) return;
  CostUnit& entry = catalog.table.units[unit];
  if (entry.options.empty()) {
    for (const Codec& codec : catalog.default_menu(unit)) catalog.offer(unit, codec);
  }
  const Codec usual = target.codec_for_bits(roles.front().expert >= 0 ? 4 : 8, std::nullopt);
  const Wish wish{.type = entry.pinned.value_or(usual.name), .bits = usual.bits};
  entry.options = {entry.options[closest_option(entry, wish)]};
  entry.options.front().cost = 0;
}

/// What `inspect` calls each matrix, and the head that a tied embedding also is.
Aliases aliases_of(const NamedWeights& source, const Target& target, Format format) {
  const Places in_mlx = format == Format::Mlx ? mlx_places(*source.checkpoint()) : Places();
  Aliases aliases;
  for (const auto& [role, tensor] : source.tensors()) {
    if (!is_matrix(role)) continue;
    const auto add = [&](const std::string& name) { aliases.emplace(tensor.label(), name); };
    if (in_mlx.contains(role)) add(in_mlx.at(role).name);
    if (format == Format::Gguf) add(target.gguf_name(role));
    if (role != kEmbedding || source.has(kHead) || !source.extent().has_head) continue;
    add("lm_head.weight");
    if (format == Format::Gguf) add("output.weight");
  }
  return aliases;
}

}  // namespace

void apply_pins(Catalog& catalog, const Target& target, const Request& request,
                Progress& progress) {
  if (!request.has_pins()) return;
  const auto types = match_pins(catalog.table.units, request.pins,
                                aliases_of(catalog.source(), target, request.target.format));
  const Assignment flagged =
      flagged_types(request.options, request.tensor_types, catalog.source(), target, progress);
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    const auto flag = flagged.find(catalog.roles(unit).front());
    if (types[unit]) {
      catalog.pin(unit, *types[unit]);
    } else if (flag != flagged.end() && catalog.accepts(unit, flag->second)) {
      catalog.pin(unit, flag->second.name);
    }
  }
}

void offer_menus(Catalog& catalog, const Target& target, const Request& request,
                 Progress& progress) {
  std::vector<Codec> menu;
  for (const std::string& type : request.options.types) {
    menu.push_back(target.codec(fold_word(type)));
    if (request.costs) require_measured(request.costs->table, menu.back().name);
  }
  if (request.costs) {
    const auto stored = counterparts(catalog.table, request.costs->table);
    for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
      if (const auto& pinned = stored[unit]->pinned) catalog.pin(unit, *pinned);
      for (const TypeOption& option : stored[unit]->options) {
        if (menu.empty()) catalog.offer(unit, target.codec(option.type));
      }
    }
  } else if (menu.empty()) {
    for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
      for (const Codec& codec : catalog.default_menu(unit)) catalog.offer(unit, codec);
    }
  }
  apply_pins(catalog, target, request, progress);
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    for (const Codec& codec : menu) catalog.offer(unit, codec);
    fix_unscored(catalog, target, unit);
  }
  offer_floats_if_stranded(catalog, progress);
}

void offer_last_resorts(Catalog& catalog, const Target& target, const Budget& budget) {
  for (const bool is_new : {false, true}) {
    const Budget lower{budget.measure, budget.amount / (is_new ? 1 : kNearFloor)};
    if (can_meet(catalog.table, lower, catalog.sizer())) return;
    for (const Codec& codec : target.last_resorts()) {
      for (std::size_t unit = 0; codec.is_new == is_new && unit < catalog.size(); ++unit) {
        if (catalog.source().is_measured(catalog.roles(unit).front())) catalog.offer(unit, codec);
      }
    }
  }
}

CostTable without_last_resorts(const CostTable& table, const Request& request, const Rung& rung,
                               const FileBytes& file_bytes) {
  if (!request.options.types.empty()) return table;
  const auto meets = [&](const CostTable& own, double margin) {
    return !rung.budget ||
           can_meet(own, {rung.budget->measure, rung.budget->amount / margin}, file_bytes);
  };
  const CostTable old = without(table, [](const TypeOption& option) {
    return codec_named(option.type).value_or(Codec{}).is_new;
  });
  if (!meets(old, 1)) return table;
  const CostTable usual = without(old, [](const TypeOption& option) { return option.bits == 1; });
  return meets(usual, kNearFloor) ? usual : old;
}

void adopt_costs(CostTable& table, const CostTable& stored, Progress& progress) {
  const auto matches = counterparts(table, stored);
  if (stored.model != table.model) {
    progress.warn(fmt::format("the costs were measured on {}, not {}", stored.model, table.model));
  }
  if (stored.rotated.value_or(false) != table.rotated.value_or(false)) {
    progress.warn(fmt::format("the costs were measured {} --rotate, unlike this run",
                              stored.rotated.value_or(false) ? "with" : "without"));
  }
  table.score = stored.score;
  for (std::size_t unit = 0; unit < matches.size(); ++unit) {
    for (TypeOption& option : table.units[unit].options) {
      if (const std::optional<std::size_t> index = matches[unit]->find(option.type)) {
        option.cost = matches[unit]->options[*index].cost;
        option.cost_error = matches[unit]->options[*index].cost_error;
      }
    }
  }
}

Choice choose_by_costs(const CostTable& all, const Request& request, const Rung& rung,
                       const FileBytes& file_bytes, Progress& progress) {
  const CostTable table = without_last_resorts(all, request, rung, file_bytes);
  if (rung.budget && request.solver == Solver::Exact && table.predicts_kl() &&
      table.units.front().uses)
    return spend_with_an_eye_on_speed(table, *rung.budget, file_bytes, progress);
  if (rung.budget) return spend_budget(table, *rung.budget, request.solver, file_bytes, progress);
  const double aim = next_aim(request.quality.value_or(Quality{}), {}).value_or(0);
  return smallest_within(table, aim, request.solver);
}

CostTable narrowed_costs(const Request& request, const CostsFile& costs) {
  const std::vector<std::string>& types = request.options.types;
  for (const std::string& type : types) require_measured(costs.table, type);
  CostTable table = costs.table;
  const auto pins = match_pins(table.units, request.pins);
  for (std::size_t index = 0; index < pins.size(); ++index) {
    CostUnit& unit = table.units[index];
    if (const std::optional<std::string>& type = pins[index]) {
      unit.pinned = unit.options[require_option(unit, *type)].type;
    }
    if (types.empty() || unit.pinned) continue;
    const TypeOption widest = std::ranges::max(unit.options, {}, &TypeOption::bytes);
    std::erase_if(unit.options, [&](const TypeOption& option) {
      return std::ranges::none_of(types,
                                  [&](const auto& type) { return same_word(type, option.type); });
    });
    if (unit.options.empty()) unit.options = {widest};
  }
  return table;
}

}  // namespace bitwright
