#pragma once

#include <functional>

#include "base/progress.h"
#include "plan/costs.h"

namespace bitwright {

struct Budget {
  enum class Measure : std::uint8_t { Bytes, BitsPerWeight, NominalBits };

  Measure measure = Measure::Bytes;
  double amount = 0;
  bool must_fill = true;  ///< even with types whose costs are no lower
};

enum class Solver : std::uint8_t { Exact, Threshold, Greedy };

/// The size of the weight files for a choice, headers included.
using FileBytes = std::function<std::int64_t(const Choice&)>;

/// From the table alone, which must outlive the result. Headers are taken not to change.
FileBytes estimated_bytes(const CostTable& table);

/// Reads "4.2GB", "500 MiB" or a bare count of bytes, in any letter case.
std::int64_t parse_size(std::string_view text);

/// Needs no costs.
bool can_meet(const CostTable& table, const Budget& budget, const FileBytes& file_bytes);

/// Refuses a budget that no choice meets, with the least that would do. Needs no costs.
void check_budget(const CostTable& table, const Budget& budget, const FileBytes& file_bytes);

/// The most bytes that a budget can come to. Needs no costs.
std::int64_t most_bytes(const CostTable& table, const Budget& budget);

/// Chooses an option for each unit, honouring pins. The budget is never exceeded, and at least
/// 99.5% of it is used unless no upgrade fits. Solver::Threshold on nominal bits is the exception:
/// as that rule is published, it stops at the first unit that does not fit.
Choice spend_budget(const CostTable& table, const Budget& budget, Solver solver,
                    const FileBytes& file_bytes, Progress& progress);

/// The smallest choice, to 0.05% of its bytes, whose total cost is at most `cost`; or the one of
/// least cost, if none is.
Choice smallest_within(const CostTable& table, double cost, Solver solver);

}  // namespace bitwright
