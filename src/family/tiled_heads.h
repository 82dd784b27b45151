#pragma once

#include "family/architecture.h"
#include "family/read_rows.h"

namespace bitwright {

/// read_rows, with the delta rule's value heads tiled (see Weights::tiles_value_heads) along
/// whichever axis of this role has them.
void read_tiled_rows(const Location& location, Role role, const Delta& delta,
                     std::int64_t first_row, std::span<float> values);

}  // namespace bitwright
