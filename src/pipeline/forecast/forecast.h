#pragma once

#include "pipeline/forecast/memory_need.h"
#include "pipeline/forecast/workload.h"
#include "report/forecast.h"

namespace bitwright {

/// In each kind of product, as in ProductRates.
struct Operations {
  double fast = 0;
  double rough = 0;
  double fine = 0;
  double float32 = 0;
};

/// By phase, and weights that are rounded or read.
struct Work {
  Operations run;
  Operations measure;
  Operations round;
  Operations check;
  double searched = 0;
  double read = 0;
  bool runs_model = false;
};

Work count_work(const Source& source, const Workload& load);

/// Fills in the time that this will take on this machine, which is timed for a moment.
void forecast_time(const Work& work, bool frugal, Forecast& forecast);

/// The most that its files in the work folder come to, without what is spilled.
std::int64_t work_bytes(const Device& device, const Source& source, const Workload& workload);

/// The bytes of the savepoints beside OUT.
std::int64_t savepoint_bytes(const Source& source, const Workload& workload);

/// Refuses if the disks of `beside_out` and `work`, which may be one, lack the room. What they
/// already hold of an earlier run counts toward it.
void check_disks(const Forecast& forecast, const fs::path& beside_out, const fs::path& work);

}  // namespace bitwright
