#include "plan/plan_file.h"

#include <set>

#include "base/error.h"
#include "plan/document.h"
#include "plan/names.h"
#include "plan/pins.h"

namespace bitwright {
namespace {

/// The same for every spelling of one matrix.
std::string key_of(std::string_view name) {
  const std::string word = fold_word(name);
  return std::string(module_name(word)) + word.substr(tensor_name(word).size());
}

}  // namespace

PlanFile make_plan(const CostTable& table, const Choice& choice) {
  PlanFile plan{.format = table.format};
  for (std::size_t index = 0; index < choice.size(); ++index) {
    const CostUnit& unit = table.units[index];
    for (const std::string& member : unit.members) {
      plan.tensors[member] = unit.options[choice[index]].type;
    }
  }
  return plan;
}

std::vector<std::string> planned_types(const PlanFile& plan, const std::vector<CostUnit>& units) {
  std::map<std::string, std::string> names;  // as the plan spells each key
  for (const auto& [name, type] : plan.tensors) {
    const auto [first, fresh] = names.emplace(key_of(name), name);
    if (!fresh) refuse("the plan has both {} and {}; keep one", first->second, name);
  }
  std::set<std::string> used;
  std::vector<std::string> missing;
  std::vector<std::string> result;
  for (const CostUnit& unit : units) {
    std::vector<std::optional<std::string>> types;
    for (const std::string& member : unit.members) {
      auto entry = names.find(key_of(member));
      if (entry == names.end()) entry = names.find(key_of(tensor_name(member)));
      if (entry == names.end()) {
        missing.push_back(member);
        types.emplace_back();
      } else {
        used.insert(entry->second);
        types.emplace_back(fold_word(plan.tensors.at(entry->second)));
      }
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

PlanFile read_plan(const fs::path& path) {
  const Json document = read_document(path);
  const JsonPlace root(document, path.string());
  const std::string kind = document_kind(root);
  if (kind != "plan" && kind != "record") {
    refuse(R"({} is not a plan: it lacks "bitwright": "plan"; `bitwright plan -o` writes one)",
           path.string());
  }
  return (kind == "plan" ? root : root["plan"]).as<PlanFile>();
}

}  // namespace bitwright
