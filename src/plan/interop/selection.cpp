#include "plan/interop/selection.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "plan/document.h"
#include "plan/names.h"

namespace bitwright {
namespace {

constexpr std::string_view kFp8 = "fp8";
constexpr std::string_view kFp8Candidate = "FP8_PER_CHANNEL_PER_TOKEN_CFG";
constexpr std::int64_t kMaxParameters = std::int64_t{1} << 50;

struct SelectionGroup {
  std::string group;
  std::vector<std::string> members;
  std::int64_t parameters = 0;
  double relative_mse = 0;
  std::optional<bool> forced_bf16;
  std::optional<std::string> precision;
};

void describe(auto& field, SelectionGroup& group) {
  field("group", group.group);
  field("members", group.members);
  field("parameters", group.parameters);
  field("relative_mse", group.relative_mse);
  field("forced_bf16", group.forced_bf16);
  field("precision", group.precision);
}

bool is_fp8(std::string_view type) { return fold_word(type).starts_with(kFp8); }

/// The FP8 type that the plan uses, or else the first on offer.
std::string candidate_type(const CostTable& table, const Choice& choice) {
  std::set<std::string> chosen;
  std::set<std::string> offered;
  for (std::size_t index = 0; index < choice.size(); ++index) {
    const CostUnit& unit = table.units[index];
    if (!unit.linear) continue;
    if (unit.options[choice[index]].bits != 16) chosen.insert(unit.options[choice[index]].type);
    for (const TypeOption& option : unit.options) {
      if (is_fp8(option.type)) offered.insert(option.type);
    }
  }
  if (!table.score || offered.empty() || chosen.size() > 1 ||
      !std::ranges::all_of(chosen, is_fp8)) {
    refuse(
        "a selection is a measured choice between BF16 and FP8; make one with "
        "--format compressed-tensors --types bf16,fp8 and a budget");
  }
  return chosen.empty() ? *offered.begin() : *chosen.begin();
}

SelectionGroup group_of(const CostUnit& unit, const TypeOption& chosen, std::string_view fp8) {
  std::set<std::string> modules;
  for (const std::string& member : unit.members) modules.emplace(module_name(member));
  const std::optional<std::size_t> candidate = unit.find(fp8);
  const bool kept = chosen.bits == 16;
  return {.group = unit.name,
          .members = {modules.begin(), modules.end()},
          .parameters = unit.parameters,
          .relative_mse = candidate ? unit.options[*candidate].cost.value_or(0) : 0,
          .forced_bf16 = kept && (unit.pinned || !candidate),
          .precision = kept ? "BF16" : "FP8"};
}

}  // namespace

CostTable read_selection(const JsonPlace& root) {
  std::string type = root["candidate"].as<std::optional<std::string>>().value_or("fp8");
  if (same_word(type, kFp8Candidate)) type = kFp8;
  if (!is_fp8(type)) root["candidate"].expected("an FP8 type");
  const bool fisher = root["algorithm"].as<std::optional<std::string>>().value_or("").starts_with(
      "bitwright_fisher");
  CostTable table{.format = "compressed-tensors", .score = fisher ? "fisher" : "relative-mse"};
  for (const SelectionGroup& group : root["groups"].as<std::vector<SelectionGroup>>()) {
    if (group.parameters > kMaxParameters - table.parameters) {
      root["groups"].expected("a list of under 2^50 parameters");
    }
    table.parameters += group.parameters;
    table.units.push_back(
        {.name = group.group,
         .members = group.members,
         .parameters = group.parameters,
         .options = {
             {.type = type, .bits = 8, .bytes = group.parameters, .cost = group.relative_mse},
             {.type = "bf16", .bits = 16, .bytes = 2 * group.parameters, .cost = 0}}});
    if (group.forced_bf16.value_or(false)) table.units.back().pinned = "bf16";
  }
  return table;
}

Json selection_document(const CostTable& table, const Choice& choice, std::string_view solver,
                        std::optional<double> target_bits) {
  const std::string fp8 = candidate_type(table, choice);
  std::vector<SelectionGroup> groups;
  for (std::size_t index = 0; index < choice.size(); ++index) {
    const CostUnit& unit = table.units[index];
    if (unit.linear) groups.push_back(group_of(unit, unit.options[choice[index]], fp8));
  }
  std::ranges::stable_sort(groups, std::greater(), &SelectionGroup::relative_mse);
  std::string algorithm = fmt::format("bitwright_{}_{}", table.score.value_or(""), solver);
  std::ranges::replace(algorithm, '-', '_');
  const double achieved = nominal_bits(table, choice);
  return {{"algorithm", algorithm},
          {"candidate", fp8 == kFp8 ? kFp8Candidate : fp8},
          {"target_effective_bits", target_bits.value_or(achieved)},
          {"achieved_effective_bits", achieved},
          {"groups", to_document(groups)}};
}

}  // namespace bitwright
