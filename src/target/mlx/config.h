#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "base/error.h"
#include "base/progress.h"
#include "family/source.h"

namespace bitwright {

/// mlx-vlm runs towers, and lets layers share an indexer. mlx-lm loads the decoder of what is
/// written for mlx-vlm, if it has a class for that vision model.
enum class MlxRuntime : std::uint8_t { Lm, Vlm };

[[noreturn]] inline void refuse_source(const std::string& reason) {
  refuse("mlx-lm cannot run this model: {}. Try --format compressed-tensors", reason);
}

/// The decoder's config in the dialect that mlx-lm reads, with every default spelled out. Refuses a
/// source that mlx-lm would run wrongly, and warns of one that it runs rightly only so far.
nlohmann::json mlx_config(const Source& source, FloatType type, MlxRuntime runtime,
                          Progress& progress);

}  // namespace bitwright
