#pragma once

#include "pipeline/run/run.h"
#include "pipeline/workspace/stored_ladder.h"

namespace bitwright {

/// Writes each of the run's sizes that `earlier`, the ladder in `out`, lacks; and then the index
/// and the card of them all. Returns their records, from small to large, on the leader.
std::vector<Record> write_ladder(const Prepared& run, const Costs& costs, const Output& output,
                                 std::vector<LadderSize> earlier);

}  // namespace bitwright
