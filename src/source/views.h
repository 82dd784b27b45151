#pragma once

// Arrangements that some runtimes need and that must come before rounding, since they change which
// weights share a scale.

#include "source/binding.h"

namespace bitwright {

/// Lists KeyUp and ValueUp in place of each LatentUp.
void split_latent(Binding& binding);

/// Reorders the delta rule's value heads, as Weights::tiles_value_heads says.
void tile_value_heads(Binding& binding);

}  // namespace bitwright
