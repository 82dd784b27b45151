#pragma once

#include "base/progress.h"
#include "plan/costs.h"

namespace bitwright {

/// Gives every unit without a pin `type`, whose codes are `bits` wide. A unit that lacks it takes
/// its smallest option that is no narrower, with a warning unless it is an embedding that has only
/// one option.
Choice uniform_recipe(const CostTable& table, std::string_view type, int bits, Progress& progress);

}  // namespace bitwright
