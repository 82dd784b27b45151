#include "plan/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "plan/names.h"
#include "plan/pins.h"

namespace bitwright {
namespace {

std::size_t fallback(const CostUnit& unit, int bits) {
  const auto rank = [&](const TypeOption& option) {
    return std::pair(std::max(0, bits - option.bits), option.bytes);
  };
  return std::ranges::min_element(unit.options, {}, rank) - unit.options.begin();
}

}  // namespace

Choice uniform_recipe(const CostTable& table, std::string_view type, int bits, Progress& progress) {
  Choice choice;
  std::map<std::string, std::vector<std::string>> fallen;
  for (const CostUnit& unit : table.units) {
    const std::optional<std::size_t> wanted =
        unit.pinned ? require_option(unit, *unit.pinned) : unit.find(type);
    choice.push_back(wanted.value_or(fallback(unit, bits)));
    if (wanted || (!unit.linear && unit.options.size() == 1)) continue;
    std::vector<std::string>& names = fallen[unit.options[choice.back()].type];
    names.insert(names.end(), unit.members.begin(), unit.members.end());
  }
  for (const auto& [used, names] : fallen) {
    progress.warn(fmt::format("fell back to {} where the shape or the runtime rules out {}: {}",
                              used, type, some_of(names)));
  }
  return choice;
}

}  // namespace bitwright
