#pragma once

#include "pipeline/job.h"
#include "pipeline/stored_ladder.h"

namespace bitwright {

/// Writes each of the job's sizes that `earlier`, the ladder in `out`, lacks; and then the index
/// and the card of them all. Returns their records, from small to large, on the leader.
std::vector<Record> write_ladder(Job& job, const Output& output, const fs::path& out,
                                 std::vector<LadderSize> earlier, Progress& progress);

}  // namespace bitwright
