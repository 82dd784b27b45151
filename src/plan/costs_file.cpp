#include "plan/costs_file.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "plan/document.h"
#include "plan/interop/selection.h"
#include "plan/names.h"
#include "plan/pins.h"

namespace bitwright {
namespace {

// Far above any model, and low enough that no sum overflows.
constexpr double kMaxTotal = 1e15;
constexpr double kMaxCost = 1e100;
constexpr int kMaxBits = 64;

void check_unit(const CostUnit& unit, std::string_view origin) {
  if (unit.members.empty() || unit.options.empty() || unit.parameters == 0) {
    refuse("{}: {} needs members, parameters and options", origin, unit.name);
  }
  for (const TypeOption& option : unit.options) {
    const double cost = option.cost.value_or(0);
    if (cost < 0 || cost > kMaxCost || option.bits < 1 || option.bits > kMaxBits) {
      refuse("{}: {} as {} needs a score from 0 to {} and 1 to {} bits", origin, unit.name,
             option.type, kMaxCost, kMaxBits);
    }
    if (&option != &unit.options[require_option(unit, option.type)]) {
      refuse("{}: {} lists {} twice", origin, unit.name, option.type);
    }
  }
  const auto [prompt, generation] = unit.uses.value_or(Uses{});
  if (std::min(prompt, generation) < 0 || std::max(prompt, generation) > kMaxTotal)
    refuse("{}: the uses of {} must be from 0 to {}", origin, unit.name, kMaxTotal);
  if (unit.pinned) require_option(unit, *unit.pinned);
}

void require_costs(const CostTable& table, std::string_view origin) {
  if (!table.score) refuse("{} holds no costs; only a run with a budget measures them", origin);
  for (const CostUnit& unit : table.units) {
    for (const TypeOption& option : unit.options) {
      if (option.cost || unit.pinned) continue;
      refuse("{}: {} as {} has no cost", origin, unit.name, option.type);
    }
  }
}

}  // namespace

Json costs_document(const CostTable& table) { return stamp(to_document(table), "costs"); }

void check_total(double total, std::string_view origin) {
  if (total > kMaxTotal) refuse("{}: its sizes add up to more than {}", origin, kMaxTotal);
}

void check_table(const CostTable& table, std::string_view origin) {
  std::set<std::string> members;
  auto total = static_cast<double>(table.overhead_bytes) + static_cast<double>(table.parameters);
  for (const CostUnit& unit : table.units) {
    check_unit(unit, origin);
    for (const std::string& member : unit.members) {
      if (!members.insert(fold_word(member)).second) refuse("{} lists {} twice", origin, member);
    }
    total += static_cast<double>(unit.parameters) +
             static_cast<double>(std::ranges::max(unit.options, {}, &TypeOption::bytes).bytes);
  }
  check_total(total, origin);
  if (table.vision_bytes > table.overhead_bytes) {
    refuse("{}: vision_bytes is part of overhead_bytes, and cannot be more", origin);
  }
  if (linear_parameters(table) == 0 || table.parameters == 0) {
    refuse("{} lists no linear layer, or no parameters", origin);
  }
}

CostsFile read_costs(const fs::path& path) {
  const Json document = read_document(path);
  const JsonPlace root(document, path.string());
  const std::string kind = document_kind(root);
  CostsFile file;
  if (kind == "costs" || kind == "record") {
    file.table = (kind == "costs" ? root : root["costs"]).as<CostTable>();
  } else if (!root["groups"].empty()) {
    file = {.table = read_selection(root), .selection = true};
  } else {
    refuse(R"({} holds no costs: it has neither "bitwright": "costs" nor a selection's "groups"; )"
           "`bitwright plan -o` writes them beside the plan",
           path.string());
  }
  check_table(file.table, path.string());
  require_costs(file.table, path.string());
  return file;
}

}  // namespace bitwright
