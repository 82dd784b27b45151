#pragma once

#include "base/context.h"
#include "base/progress.h"
#include "pipeline/commands.h"

namespace bitwright {

/// Checks --threads, --memory and --device. The calling thread's count is the default, and a GPU is
/// taken if it is asked for or the command `runs_model`. One that disagrees with the CPU is an
/// error.
Context context_for(const Host& host, const Resources& resources, bool runs_model,
                    Progress& progress);

}  // namespace bitwright
