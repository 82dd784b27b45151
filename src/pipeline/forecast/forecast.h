#pragma once

#include "pipeline/forecast/memory_need.h"
#include "pipeline/forecast/workload.h"
#include "report/forecast.h"

namespace bitwright {

/// Fills in the time that a workload will take on this machine, which is timed for a moment.
void forecast_time(const Source& source, const Workload& workload, bool frugal, Forecast& forecast);

/// The most that its files in the work folder come to, without what is spilled.
std::int64_t work_bytes(const Device& device, const Source& source, const Workload& workload);

/// The bytes of the savepoints beside OUT.
std::int64_t savepoint_bytes(const Source& source, const Workload& workload);

/// The bytes of the unpacked model that waits beside OUT to be distilled.
std::int64_t held_bytes(const Source& source, const Workload& workload);

/// Refuses if the disks of `beside_out` and `work`, which may be one, lack the room. What they
/// already hold of an earlier run counts toward it.
void check_disks(const Forecast& forecast, const fs::path& beside_out, const fs::path& work);

}  // namespace bitwright
