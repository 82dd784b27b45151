#pragma once

// The memory, disk and time of the passes over a GGUF source.

#include "pipeline/forecast/forecast.h"
#include "traced/traced.h"

namespace bitwright {

/// What a schedule tells of them.
struct LaneSizes {
  double lane = 0;     ///< bytes for each token, as are the next three
  double widest = 0;   ///< the most that outlasts a stage, which measuring may have to save
  double saved = 0;    ///< the most that rounding saves
  double scratch = 0;  ///< for a window's token, without the head's
  double kept = 0;     ///< bytes of Hessians
};

LaneSizes lane_sizes(const llama::Schedule& schedule, int layers);

/// From the matrices alone, while the weights are not here to be traced.
LaneSizes guess_lane_sizes(const NamedWeights& source, std::int64_t window);

/// With the helpers', but without the files that llama.cpp maps.
MemoryNeed traced_memory_need(const Context& context, const NamedWeights& source,
                              const LaneSizes& sizes, const Workload& load, bool frugal);

/// See Engine::forecast.
void forecast_traced(const Context& context, const NamedWeights& source, const LaneSizes& sizes,
                     const Workload& load, Forecast& forecast);

}  // namespace bitwright
