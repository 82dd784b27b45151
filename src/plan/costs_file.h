#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/files.h"
#include "plan/costs.h"

namespace bitwright {

void describe(auto& field, TypeOption& option) {
  field("type", option.type);
  field("bits", option.bits);
  field("bytes", option.bytes);
  field("cost", option.cost);
  field("cost_error", option.cost_error);
}

void describe(auto& field, Uses& uses) {
  field("prompt", uses.prompt);
  field("generation", uses.generation);
}

void describe(auto& field, CostUnit& unit) {
  field("name", unit.name);
  field("members", unit.members);
  field("pattern", unit.pattern);
  field("parameters", unit.parameters);
  field("linear", unit.linear);
  field("options", unit.options);
  field("pinned", unit.pinned);
  field("uses", unit.uses);
}

void describe(auto& field, CostTable& table) {
  field("model", table.model);
  field("format", table.format);
  field("score", table.score);
  field("parameters", table.parameters);
  field("overhead_bytes", table.overhead_bytes);
  field("vision_bytes", table.vision_bytes);
  field("rotated", table.rotated);
  field("units", table.units);
}

nlohmann::json costs_document(const CostTable& table);

struct CostsFile {
  CostTable table;
  bool selection = false;  ///< it was in the selection schema, which knows no true bytes
};

/// Reads a costs file, the costs within a run's record, or a table in the selection schema.
CostsFile read_costs(const fs::path& path);

/// Refuses a sum of counts far above any model's, so that none overflows.
void check_total(double total, std::string_view origin);

/// Refuses a table that cannot be planned from, naming `origin`.
void check_table(const CostTable& table, std::string_view origin);

}  // namespace bitwright
