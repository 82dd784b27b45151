#pragma once

#include "pipeline/job.h"

namespace bitwright {

/// Writes each of the job's sizes, and leaves all of them in the output's folder: GGUF files side
/// by side, and other formats in a folder each. Sizes that an earlier run finished are not written
/// again. The leader alone gets the records.
std::vector<Record> write_ladder(Job& job, const Output& output, Progress& progress);

}  // namespace bitwright
