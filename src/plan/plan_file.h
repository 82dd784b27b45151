#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <variant>

#include "base/files.h"
#include "plan/costs.h"
#include "plan/interop/published.h"

namespace bitwright {

/// The type of each matrix, by source name, and of routed experts by their unit's pattern. People
/// edit these.
struct PlanFile {
  std::string format;
  std::map<std::string, std::string> tensors;
};

void describe(auto& field, PlanFile& plan) {
  field("format", plan.format);
  field("tensors", plan.tensors);
}

PlanFile make_plan(const CostTable& table, const Choice& choice);

/// The type that `plan` gives each unit. Names match in any letter case, with or without ".weight".
/// Refuses unknown and missing tensors by name.
std::vector<std::string> planned_types(const PlanFile& plan, const std::vector<CostUnit>& units);

nlohmann::json plan_document(const PlanFile& plan);

/// Reads a plan, the plan within a run's record, or a report that gives each matrix a width.
std::variant<PlanFile, PublishedMix> read_plan(const fs::path& path);

}  // namespace bitwright
