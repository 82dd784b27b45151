#pragma once

#include <functional>

#include "plan/costs.h"

namespace bitwright {

/// Clears the costs of each unit's chosen option and of its nearest rivals, and calls `score` to
/// fill them in again. The unit's other costs then change by the factor that those did.
void rescore_near(CostTable& table, const Choice& choice, const std::function<void()>& score);

}  // namespace bitwright
