#include "plan/costs.h"

#include "plan/names.h"

namespace bitwright {

std::optional<std::size_t> CostUnit::find(std::string_view type) const {
  for (std::size_t index = 0; index < options.size(); ++index) {
    if (same_word(options[index].type, type)) return index;
  }
  return std::nullopt;
}

std::int64_t unit_bytes(const CostTable& table, const Choice& choice) {
  std::int64_t bytes = 0;
  for (std::size_t unit = 0; unit < choice.size(); ++unit) {
    bytes += table.units[unit].options[choice[unit]].bytes;
  }
  return bytes;
}

double bits_per_weight(const CostTable& table, std::int64_t bytes) {
  return 8 * static_cast<double>(bytes - table.vision_bytes.value_or(0)) /
         static_cast<double>(table.parameters);
}

std::int64_t linear_parameters(const CostTable& table) {
  std::int64_t parameters = 0;
  for (const CostUnit& unit : table.units) parameters += unit.linear ? unit.parameters : 0;
  return parameters;
}

double nominal_bits(const CostTable& table, const Choice& choice) {
  std::int64_t bits = 0;
  for (std::size_t index = 0; index < choice.size(); ++index) {
    const CostUnit& unit = table.units[index];
    if (unit.linear) bits += unit.parameters * unit.options[choice[index]].bits;
  }
  return static_cast<double>(bits) / static_cast<double>(linear_parameters(table));
}

std::optional<double> total_cost(const CostTable& table, const Choice& choice) {
  double total = 0;
  for (std::size_t unit = 0; unit < choice.size(); ++unit) {
    const std::optional<double>& cost = table.units[unit].options[choice[unit]].cost;
    if (!cost) return std::nullopt;
    total += *cost;
  }
  return total;
}

}  // namespace bitwright
