#pragma once

#include <variant>

#include "gpu/grid_steps.h"
#include "gpu/refit_steps.h"
#include "gpu/sweep_steps.h"

// The GPU's kernels. Each is a value whose call does the work of one thread, or of one warp. Calls
// neither share memory nor wait for each other, so a loop on a CPU runs the very same code.
namespace bitwright::gpu {

using Step = std::variant<Aim, FitGrids, FitBlocks, StoreGrids, RoundPlainly, Sweep, SweepWords,
                          Decode, RefitRows, Refit>;

/// Makes calls [0, `count`) of a step, in turn with LibTorch's work on the same GPU.
void launch(int device, const Step& step, std::int64_t count);

}  // namespace bitwright::gpu
