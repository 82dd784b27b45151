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

MemoryNeed memory_need(const Context& context, const Source& source, const Workload& workload,
                       bool frugal);

/// What the program holds whatever its engine: libraries, its heap's slack, names and the record.
double program_bytes(const Context& context, const NamedWeights& source, const Workload& workload,
                     bool frugal);

/// A workload's need, if it is frugal or not.
using NeedOf = std::function<MemoryNeed(bool frugal)>;

/// Whether fit_memory would find a way; with `ease`, one that spills nothing.
bool fits_memory(const Context& context, const NeedOf& need_of, const std::string& memory,
                 bool ease);

/// The faster way to run that stays within `memory`, which is --memory or empty. Refuses, with the
/// least that would do, if neither does, or if the GPU is too small.
MemoryNeed fit_memory(const Context& context, const NeedOf& need_of, const Workload& workload,
                      const std::string& memory);

}  // namespace bitwright
