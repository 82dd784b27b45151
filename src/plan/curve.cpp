#include "plan/curve.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace bitwright {
namespace {

constexpr double kWidest = 40;  // bits a weight: above any float

double next_stop(double bits) {
  const double step = bits < 6 ? 0.25 : bits < 9 ? 0.5 : 2;
  return (std::floor(bits / step) + 1) * step;
}

}  // namespace

std::vector<CurvePoint> size_curve(const CostTable& table, Solver solver) {
  const auto is_costed = [](const CostUnit& unit) {
    return std::ranges::all_of(unit.options,
                               [](const auto& each) { return each.cost.has_value(); });
  };
  if (!table.score || !std::ranges::all_of(table.units, is_costed)) return {};
  const FileBytes file_bytes = estimated_bytes(table);
  const auto point = [&](const Choice& choice) {
    return CurvePoint{.bytes = file_bytes(choice), .cost = total_cost(table, choice).value_or(0)};
  };
  std::vector curve{point(smallest_within(table, std::numeric_limits<double>::max(), solver))};
  const CurvePoint best = point(smallest_within(table, -1, solver));
  Progress unheard;
  const double end = std::min(bits_per_weight(table, best.bytes), kWidest);
  double bits = next_stop(std::max(bits_per_weight(table, curve.front().bytes), 0.0));
  while (bits < end) {
    const Budget budget{
        .measure = Budget::Measure::BitsPerWeight, .amount = bits, .must_fill = false};
    const CurvePoint next = point(spend_budget(table, budget, solver, file_bytes, unheard));
    if (next.cost < curve.back().cost) curve.push_back(next);
    bits = next_stop(bits);
  }
  if (best.cost < curve.back().cost) curve.push_back(best);
  return curve;
}

}  // namespace bitwright
