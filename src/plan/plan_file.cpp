#include "plan/plan_file.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "plan/document.h"
#include "plan/names.h"
#include "plan/pins.h"

namespace bitwright {

PlanFile make_plan(const CostTable& table, const Choice& choice) {
  PlanFile plan{.format = table.format};
  for (std::size_t index = 0; index < choice.size(); ++index) {
    const CostUnit& unit = table.units[index];
    for (const std::string& name : unit.listed()) {
      plan.tensors[name] = unit.options[choice[index]].type;
    }
  }
  return plan;
}

std::vector<std::string> planned_types(const PlanFile& plan, const std::vector<CostUnit>& units) {
  std::map<std::string, std::string> names;  // as the plan spells each key
  for (const auto& [name, type] : plan.tensors) {
    const auto [first, fresh] = names.emplace(matrix_key(name), name);
    if (!fresh) refuse("the plan has both {} and {}; keep one", first->second, name);
  }
  std::set<std::string> used;
  const auto type_of = [&](std::string_view name) -> std::optional<std::string> {
    const auto entry = names.find(matrix_key(name));
    if (entry == names.end()) return std::nullopt;
    used.insert(entry->second);
    return fold_word(plan.tensors.at(entry->second));
  };
  std::vector<std::string> missing;
  std::vector<std::string> result;
  for (const CostUnit& unit : units) {
    const std::optional<std::string> of_all = unit.pattern ? type_of(*unit.pattern) : std::nullopt;
    std::vector<std::optional<std::string>> types;
    for (const std::string& member : unit.members) {
      std::optional<std::string>& type = types.emplace_back(type_of(member));
      if (!type) type = of_all ? of_all : type_of(tensor_name(member));
      if (!type && !unit.pattern) missing.push_back(member);
    }
    if (unit.pattern &&
        !std::ranges::all_of(types, [](const auto& type) { return type.has_value(); })) {
      missing.push_back(*unit.pattern);
    }
    result.push_back(shared_type(unit, types).value_or(""));
  }
  std::vector<std::string> unknown;
  for (const auto& [name, type] : plan.tensors) {
    if (!used.contains(name)) unknown.push_back(name);
  }
  if (unknown.empty() && missing.empty()) return result;
  refuse("the plan does not fit this model{}{}",
         unknown.empty() ? "" : "; the model has no matrix named " + some_of(unknown),
         missing.empty() ? "" : "; the plan gives no type to " + some_of(missing));
}

Json plan_document(const PlanFile& plan) { return stamp(to_document(plan), "plan"); }

std::variant<PlanFile, PublishedMix> read_plan(const fs::path& path) {
  const Json document = read_document(path);
  const JsonPlace root(document, path.string());
  const std::string kind = document_kind(root);
  if (kind != "plan" && kind != "record") {
    if (auto mix = read_published_mix(root)) return *std::move(mix);
    refuse(R"({} is not a plan: it lacks "bitwright": "plan"; `bitwright plan -o` writes one)",
           path.string());
  }
  return (kind == "plan" ? root : root["plan"]).as<PlanFile>();
}

}  // namespace bitwright
