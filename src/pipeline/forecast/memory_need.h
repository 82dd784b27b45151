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
  std::int64_t gpu_bytes = 0;   ///< 0 unless a GPU with memory of its own is used
  bool spills_to_host = false;  ///< see Context
};

/// Whether fit_memory would find a way; with `ease`, one that spills nothing.
bool fits_memory(const Context& context, const Source& source, const Workload& workload,
                 const std::string& memory, bool ease);

/// The faster way to run that stays within `memory`, which is --memory or empty. Refuses, with the
/// least that would do, if neither does, or if the GPU is too small.
MemoryNeed fit_memory(const Context& context, const Source& source, const Workload& workload,
                      const std::string& memory);

}  // namespace bitwright
