#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/progress.h"
#include "family/source.h"

namespace bitwright {

/// The source's config in the dialect that mlx-lm reads, with every default spelled out. Refuses a
/// source that mlx-lm would run wrongly, and warns of one that it runs rightly only so far.
nlohmann::json mlx_config(const Source& source, FloatType type, Progress& progress);

}  // namespace bitwright
