#pragma once

#include "pipeline/choose/catalog.h"
#include "pipeline/engine/engine.h"
#include "plan/tuning.h"

// A GGUF file's speed beside that of the preset that the rung names, or else that is nearest in
// size.
namespace bitwright {

/// For a file whose matrices take so many bytes.
Pace pace_for(const Engine& engine, const Catalog& catalog, Backend backend, const Rung& rung,
              std::int64_t matrix_bytes);

/// Absent for a model that multiplies nothing.
std::optional<Speed> estimate_speed(const Engine& engine, const Catalog& catalog, Backend backend,
                                    const Rung& rung, const Choice& choice);

}  // namespace bitwright
