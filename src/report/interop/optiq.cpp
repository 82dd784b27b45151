#include "report/interop/optiq.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "plan/names.h"

namespace bitwright {
namespace {

using Ordered = nlohmann::ordered_json;

Ordered post_processing(const Record& record) {
  if (!record.stripping) return Ordered::array();
  const Stripping& edits = *record.stripping;
  return Ordered::array(
      {{{"op", "strip_vision"},
        {"architectures", {{"from", edits.classes_before}, {"to", edits.classes_after}}},
        {"flattened_text_config", true},
        {"dropped_keys", edits.dropped_keys}}});
}

}  // namespace

Ordered optiq_document(const Record& record) {
  std::set<std::string_view> tables;
  std::set<int> menu;
  for (const CostUnit& unit : record.costs.units) {
    if (!unit.linear) {
      tables.insert(unit.name);
      continue;
    }
    for (const TypeOption& option : unit.options) menu.insert(option.bits);
  }

  const std::map<std::string, int> bits_by_type = record.bits_by_type();
  Ordered layers = Ordered::object();
  for (const MatrixRecord& tensor : record.tensors) {
    if (tables.contains(tensor.unit)) continue;
    layers[tensor.module.value_or(std::string(module_name(tensor.name)))] = {
        {"bits", bits_by_type.at(tensor.type)}, {"group_size", tensor.group.value_or(0)}};
  }
  const auto count = [&](int bits) {
    return std::ranges::count_if(layers,
                                 [&](const Ordered& layer) { return layer["bits"] == bits; });
  };
  const double achieved = nominal_bits(record.costs, record.choice());
  return {{"method", "bitwright_mixed_precision"},
          {"target_bpw", record.settings.nominal_bits.value_or(achieved)},
          {"achieved_bpw", achieved},
          {"n_high_bits", menu.size() > 1 ? count(*menu.rbegin()) : 0},
          {"n_low_bits", count(*menu.begin())},
          {"threshold", 0.0},
          {"per_layer", layers},
          {"post_processing", post_processing(record)}};
}

}  // namespace bitwright
