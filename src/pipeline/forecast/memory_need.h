#pragma once

#include <string>

#include "base/context.h"
#include "pipeline/forecast/workload.h"

namespace bitwright {

/// The peak resident memory of a workload, and the disk that spilling takes.
struct MemoryNeed {
  std::int64_t bytes = 0;
  bool frugal = false;  ///< see Context::spill
  std::int64_t spilled_bytes = 0;
};

/// The faster way to run that stays within `memory`, which is --memory or empty. Refuses, with the
/// least that would do, if neither does.
MemoryNeed fit_memory(const Context& context, const Source& source, const Workload& workload,
                      const std::string& memory);

}  // namespace bitwright
