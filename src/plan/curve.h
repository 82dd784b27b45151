#pragma once

#include "plan/budget.h"

namespace bitwright {

struct CurvePoint {
  std::int64_t bytes = 0;
  double cost = 0;
};

/// The least cost at each size, from the smallest plan through round numbers of bits a weight to
/// the plan that nothing improves on. Headers are the table's estimate. Empty without costs.
std::vector<CurvePoint> size_curve(const CostTable& table, Solver solver);

}  // namespace bitwright
