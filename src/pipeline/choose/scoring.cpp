#include "pipeline/choose/scoring.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/error.h"
#include "codec/half_inputs.h"
#include "plan/names.h"

namespace bitwright {
namespace {

std::vector<Role> scored_roles(const Catalog& catalog, std::size_t unit) {
  std::vector<Role> roles = catalog.roles(unit);
  std::erase_if(roles, [&](Role role) { return !catalog.source().is_measured(role); });
  return roles;
}

/// `cost` takes a unit's scored roles and a position in their menus.
void set_costs(Catalog& catalog,
               const std::function<double(const std::vector<Role>&, std::size_t)>& cost) {
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    const std::vector<Role> roles = scored_roles(catalog, unit);
    std::size_t position = 0;
    for (TypeOption& option : catalog.table.units[unit].options) {
      if (!option.cost) option.cost = cost(roles, position++);
    }
  }
}

}  // namespace

void cost_lossless_options(Catalog& catalog) {
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    for (TypeOption& option : catalog.table.units[unit].options) {
      const std::optional<FloatType> type = catalog.codec(option).plain;
      const auto kept = [&](Role role) {
        const SourceTensor& tensor = catalog.source().tensors().at(role);
        return type == FloatType::F32 || type == tensor.type ||
               (tensor.mxfp4 && catalog.codec(option).is_mxfp4());
      };
      if (std::ranges::all_of(catalog.roles(unit), kept)) option.cost = 0;
    }
  }
}

Menus unscored_menus(const Catalog& catalog) {
  Menus menus;
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    std::vector<Codec> menu;
    for (const TypeOption& option : catalog.table.units[unit].options) {
      if (!option.cost) menu.push_back(catalog.codec(option));
    }
    if (menu.empty()) continue;
    for (const Role role : scored_roles(catalog, unit)) menus[role] = menu;
  }
  return menus;
}

void cost_by_damage(Catalog& catalog, const Damage& damage) {
  set_costs(catalog, [&](const std::vector<Role>& roles, std::size_t position) {
    double sum = 0;
    for (const Role role : roles) sum += damage.at(role).at(position);
    return sum;
  });
}

void cost_by_output_error(Catalog& catalog, const std::map<Role, OutputError>& errors) {
  set_costs(catalog, [&](const std::vector<Role>& roles, std::size_t position) {
    double error = 0;
    double output = 0;
    for (const Role role : roles) {
      error += errors.at(role).error.at(position);
      output += errors.at(role).output;
    }
    return output == 0 ? error : error / output;
  });
}

std::vector<Trial> unscored_trials(const Catalog& catalog) {
  std::vector<Trial> trials;
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    const std::vector<TypeOption>& options = catalog.table.units[unit].options;
    const auto widest = std::ranges::max_element(options, {}, &TypeOption::bytes);
    Trial trial{.roles = scored_roles(catalog, unit)};
    for (const TypeOption& option : options) {
      if (option.cost) continue;
      if (&option == &*widest) trial.widest = trial.menu.size();
      trial.menu.push_back(catalog.codec(option));
    }
    if (!trial.menu.empty()) trials.push_back(std::move(trial));
  }
  return trials;
}

MeasuredCosts score_among_ranks(
    const Ranks& ranks, const std::vector<Trial>& trials, int workers,
    const std::function<MeasuredCosts(const std::vector<Trial>&)>& score) {
  std::vector<Trial> own;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    if (Share{ranks.own.index, workers}.has(static_cast<std::int64_t>(i))) own.push_back(trials[i]);
  }
  Json sent = Json::array();
  for (const auto& unit : own.empty() ? MeasuredCosts() : score(own)) {
    Json& list = sent.emplace_back(Json::array());
    for (const auto& [kl, error] : unit) list.push_back({kl, error ? Json(*error) : Json()});
  }
  const std::vector<Json> all = ranks.gather(sent);
  MeasuredCosts costs(trials.size());
  for (std::size_t i = 0; i < trials.size(); ++i) {
    for (const Json& cost : all[i % workers].at(i / workers)) {
      costs[i].push_back({.kl = cost[0]});
      if (!cost[1].is_null()) costs[i].back().error = cost[1].get<double>();
    }
  }
  return costs;
}

void cost_by_trials(Catalog& catalog, const MeasuredCosts& costs) {
  std::size_t trial = 0;
  for (CostUnit& unit : catalog.table.units) {
    std::size_t position = 0;
    for (TypeOption& option : unit.options) {
      if (option.cost) continue;
      const MeasuredCost& cost = costs.at(trial).at(position++);
      option.cost = std::max(cost.kl, 0.0);
      option.cost_error = cost.error;
    }
    if (position > 0) ++trial;
  }
}

bool may_overflow(const Catalog& catalog) {
  return std::ranges::any_of(catalog.table.units, [&](const CostUnit& unit) {
    return std::ranges::any_of(unit.options, [&](const TypeOption& option) {
      return option.cost != 0 && holds_inputs_in_half(catalog.codec(option));
    });
  });
}

void drop_overflowing_options(Catalog& catalog, const LoudMatrices& loud, Progress& progress) {
  const auto overflows = [&](const TypeOption& option) {
    return holds_inputs_in_half(catalog.codec(option));
  };
  std::vector<std::string> narrowed;
  for (std::size_t index = 0; index < catalog.size(); ++index) {
    CostUnit& unit = catalog.table.units[index];
    const bool is_loud =
        std::ranges::any_of(catalog.roles(index), [&](Role role) { return loud.contains(role); });
    if (!is_loud || unit.pinned || std::ranges::all_of(unit.options, overflows)) continue;
    if (std::erase_if(unit.options, overflows) > 0) narrowed.push_back(unit.listed().front());
  }
  if (narrowed.empty()) return;
  progress.note(
      fmt::format("left out the types whose kernels would overflow FP16 on the inputs of {}",
                  some_of(narrowed)));
}

void drop_unusable_options(CostTable& table) {
  for (CostUnit& unit : table.units) {
    std::erase_if(unit.options, [&](const TypeOption& option) {
      return option.cost ? !std::isfinite(*option.cost) : unit.pinned != option.type;
    });
    if (unit.pinned && !unit.find(*unit.pinned)) {
      refuse("{} has values that {} cannot hold; pin it to a wider type", some_of(unit.listed()),
             *unit.pinned);
    }
    if (unit.options.empty()) {
      refuse("none of the types for {} has a finite score; add a float type to --types, or pin it",
             some_of(unit.listed()));
    }
  }
}

}  // namespace bitwright
