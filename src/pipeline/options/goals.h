#pragma once

#include "pipeline/engine/engine.h"

namespace bitwright {

/// Sets the request's rungs or quality, and the goal in its settings.
void parse_goal(Request& request);

/// For --context, or a usual context. It has no bytes if the engine cannot tell.
CacheNeed cache_need(const Request& request, const Engine& engine);

/// The request's rungs from small to large, each with a budget if it is --like or --fit.
/// `overhead_bytes` is what the files hold besides matrices.
std::vector<Rung> sized_rungs(const Request& request, const Engine& engine,
                              std::int64_t overhead_bytes, Progress& progress);

}  // namespace bitwright
