#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>

#include "base/progress.h"
#include "family/source.h"

namespace bitwright {

/// mlx-vlm has mlx-lm's class for sparse attention, and lets layers share an indexer.
enum class MlxRuntime : std::uint8_t { Lm, Vlm };

/// The source's config in the dialect that mlx-lm reads, with every default spelled out. Refuses a
/// source that mlx-lm would run wrongly, and warns of one that it runs rightly only so far.
nlohmann::json mlx_config(const Source& source, FloatType type, MlxRuntime runtime,
                          Progress& progress);

}  // namespace bitwright
