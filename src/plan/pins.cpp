#include "plan/pins.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "plan/names.h"

namespace bitwright {
namespace {

bool matches(const Pin& pin, std::string_view member) {
  const std::string pattern = fold_word(pin.pattern);
  return std::ranges::any_of(std::array{member, tensor_name(member), module_name(member)},
                             [&](std::string_view name) {
                               return fnmatch(pattern.c_str(), fold_word(name).c_str(), 0) == 0;
                             });
}

bool names_a_member(const Pin& pin, const std::vector<CostUnit>& units) {
  return std::ranges::any_of(units, [&](const CostUnit& unit) {
    return std::ranges::any_of(unit.members, [&](const auto& name) { return matches(pin, name); });
  });
}

bool matches_alias(const Pin& pin, const Aliases& aliases, const std::string& member) {
  const auto [first, end] = aliases.equal_range(member);
  return std::any_of(first, end, [&](const auto& entry) { return matches(pin, entry.second); });
}

}  // namespace

Pin parse_pin(std::string_view text) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string_view::npos || equals == 0 || equals + 1 == text.size()) {
    refuse("--pin takes GLOB=TYPE, such as '*.down_proj=bf16', not '{}'", text);
  }
  return {.pattern = std::string(text.substr(0, equals)),
          .type = fold_word(text.substr(equals + 1))};
}

std::vector<std::optional<std::string>> match_pins(const std::vector<CostUnit>& units,
                                                   std::span<const Pin> pins,
                                                   const Aliases& aliases) {
  std::vector<bool> by_alias;
  for (const Pin& pin : pins) by_alias.push_back(!names_a_member(pin, units));
  std::vector<bool> used(pins.size());
  std::vector<std::optional<std::string>> result;
  for (const CostUnit& unit : units) {
    std::vector<std::optional<std::string>> types(unit.members.size());
    for (std::size_t member = 0; member < types.size(); ++member) {
      for (std::size_t pin = 0; pin < pins.size(); ++pin) {
        const std::string& name = unit.members[member];
        if (!(by_alias[pin] ? matches_alias(pins[pin], aliases, name) : matches(pins[pin], name)))
          continue;
        types[member] = pins[pin].type;
        used[pin] = true;
      }
    }
    result.push_back(shared_type(unit, types));
  }
  for (std::size_t pin = 0; pin < pins.size(); ++pin) {
    if (used[pin]) continue;
    refuse("--pin '{}' matches no matrix; a pattern must match a whole name, such as {}",
           pins[pin].pattern, units.back().members.front());
  }
  return result;
}

std::optional<std::string> shared_type(const CostUnit& unit,
                                       const std::vector<std::optional<std::string>>& types) {
  std::optional<std::string> shared;
  std::size_t holder = 0;
  for (std::size_t member = 0; member < types.size(); ++member) {
    const std::optional<std::string>& type = types[member];
    if (!type) continue;
    if (shared && !same_word(*shared, *type)) {
      refuse("{} is given {} and {} is given {}, but the runtime fuses them; give them one type",
             unit.members[holder], *shared, unit.members[member], *type);
    }
    shared = type;
    holder = member;
  }
  return shared;
}

std::size_t require_option(const CostUnit& unit, std::string_view type) {
  if (const std::optional<std::size_t> index = unit.find(type)) return *index;
  std::vector<std::string_view> types;
  types.reserve(unit.options.size());
  for (const TypeOption& option : unit.options) types.push_back(option.type);
  refuse("{} cannot be stored as {}; it can take {}", some_of(unit.listed()), type,
         fmt::join(types, ", "));
}

}  // namespace bitwright
