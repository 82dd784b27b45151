#pragma once

#include "pipeline/choose/catalog.h"
#include "pipeline/options/request.h"
#include "plan/recipe.h"

namespace bitwright {

Duty duty_of(const NamedWeights& source, Role role);

/// For --bits, --scheme and --plan: the choice that the goal and the pins dictate.
Choice choose_fixed(Catalog& catalog, const Target& target, const Request& request,
                    const Rung& rung, Progress& progress);

}  // namespace bitwright
