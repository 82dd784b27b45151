#include "plan/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "plan/names.h"
#include "plan/pins.h"

namespace bitwright {
namespace {

constexpr int kFineGroup = 32;

struct Rule {
  int bits = 0;
  bool above_base = false;  ///< `bits` are added to the base width
  bool bulk = false;        ///< takes fine groups at the least base width
};

constexpr Rule exactly(int bits) { return {.bits = bits}; }
constexpr Rule base_plus(int bits) { return {.bits = bits, .above_base = true}; }
constexpr Rule bulk_plus(int bits) { return {.bits = bits, .above_base = true, .bulk = true}; }

struct DutyRow {
  Duty duty;
  std::string_view name;
  Rule with_experts;
  Rule dense;
};

// Routed experts hold nearly all of their model's weights, so the rest can be wide at little cost.
// A dense model has no such slack.
constexpr std::array kDuties{
    DutyRow{Duty::Attention, "attention", exactly(8), base_plus(1)},
    DutyRow{Duty::MlpGateUp, "dense_mlp", exactly(6), bulk_plus(0)},
    DutyRow{Duty::MlpDown, "dense_mlp", exactly(6), bulk_plus(1)},
    DutyRow{Duty::SharedExpert, "shared_expert", base_plus(2), {}},
    DutyRow{Duty::ExpertGateUp, "expert_gate_up", bulk_plus(0), {}},
    DutyRow{Duty::ExpertDown, "expert_down", bulk_plus(1), {}},
    DutyRow{Duty::MtpProjection, "mtp_projection", exactly(8), exactly(8)},
    DutyRow{Duty::Embedding, "embedding", exactly(kFloatBits), base_plus(2)},
    DutyRow{Duty::Head, "head", exactly(kFloatBits), base_plus(2)},
};
static_assert(kDuties.size() == static_cast<std::size_t>(Duty::Head) + 1);
static_assert(std::ranges::is_sorted(kDuties, {}, &DutyRow::duty));

const DutyRow& row_of(Duty duty) { return kDuties.at(static_cast<std::size_t>(duty)); }

}  // namespace

std::string_view duty_name(Duty duty) { return row_of(duty).name; }

Width width_by_role(Duty duty, int base, bool has_experts) {
  const Rule rule = has_experts ? row_of(duty).with_experts : row_of(duty).dense;
  Width width{.bits = rule.bits + (rule.above_base ? base : 0)};
  if (rule.bulk && base == kLeastBaseBits) width.group = kFineGroup;
  return width;
}

std::size_t closest_option(const CostUnit& unit, const Wish& wish) {
  const auto rank = [&](const TypeOption& option) {
    return std::pair(std::max(0, wish.bits - option.bits), option.bytes);
  };
  return unit.find(wish.type).value_or(std::ranges::min_element(unit.options, {}, rank) -
                                       unit.options.begin());
}

Choice follow_recipe(const CostTable& table, std::span<const Wish> wishes, Progress& progress) {
  Choice choice;
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> fallen;
  for (const CostUnit& unit : table.units) {
    const Wish& wish = wishes[choice.size()];
    choice.push_back(unit.pinned ? require_option(unit, *unit.pinned) : closest_option(unit, wish));
    if (unit.pinned || unit.find(wish.type) || (!unit.linear && unit.options.size() == 1)) continue;
    std::ranges::copy(unit.listed(),
                      std::back_inserter(fallen[{unit.options[choice.back()].type, wish.type}]));
  }
  for (const auto& [types, names] : fallen) {
    progress.warn(fmt::format("fell back to {} where the shape or the runtime rules out {}: {}",
                              types.first, types.second, some_of(names)));
  }
  return choice;
}

}  // namespace bitwright
