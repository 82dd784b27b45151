#pragma once

// What Gemma 3 and 4 share: norms on both sides of each half of a layer, GELU, a scaled embedding,
// and windows with a rope of their own.

#include "family/decoder.h"

namespace bitwright {

/// What a family's config class in transformers assumes for an absent key.
struct GemmaDefaults {
  std::int64_t vocabulary = 0;
  std::int64_t layers = 0;
  std::int64_t window = 0;
  double full_rope_share = 1;  ///< below 1 for a proportional rope
};

Architecture read_gemma_decoder(const Config& config, const GemmaDefaults& defaults);

/// A layer with its own keys and values, and a dense MLP.
Modules gemma_modules(const Config& config);

}  // namespace bitwright
