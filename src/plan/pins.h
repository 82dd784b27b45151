#pragma once

#include <map>
#include <span>

#include "plan/costs.h"

namespace bitwright {

struct Pin {
  std::string pattern;
  std::string type;
};

/// Reads "GLOB=TYPE".
Pin parse_pin(std::string_view text);

/// Other names of members, such as those that they have in the written files.
using Aliases = std::multimap<std::string, std::string>;

/// The type that the pins give each unit, if any. A glob matches a whole member, tensor or module
/// name or, if it matches none, an alias. Where several pins match a tensor the last wins. Refuses
/// a pin that matches nothing, and different types for the members of one unit.
std::vector<std::optional<std::string>> match_pins(const std::vector<CostUnit>& units,
                                                   std::span<const Pin> pins,
                                                   const Aliases& aliases = {});

/// The one type that `unit` gets from the types of its members, of which some may have none.
std::optional<std::string> shared_type(const CostUnit& unit,
                                       const std::vector<std::optional<std::string>>& types);

/// The index of `type` in `unit`. Refuses, with the unit's options, if it is not among them.
std::size_t require_option(const CostUnit& unit, std::string_view type);

}  // namespace bitwright
