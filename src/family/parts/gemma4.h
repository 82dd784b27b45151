#pragma once

// Gemma with wider heads in full attention, and layers that may share caches.

#include "family/parts/gemma.h"

namespace bitwright {

/// Gives each layer's attention, with the caches that it takes or lends.
struct Gemma4 {
  Architecture model;
  std::vector<Attention> attention;
  bool wide_sharing_mlp = false;  ///< a layer that takes a cache has an MLP twice as wide
};

Gemma4 read_gemma4(const Config& config, std::int64_t window, std::int64_t context);

/// `extend` adds to each layer, before the scale at its end.
Blueprint gemma4_decoder(const Config& config, const Gemma4& gemma,
                         const std::function<void(Sublayers&)>& extend = {});

std::vector<gguf::Graph> gemma4_graphs(const Source& source);
void configure_gemma4(mlx::Draft& draft);

/// A patch is rows of pixels with the three colours of each together, and llama.cpp has colour
/// after colour. This gives the stored index, in rows of 3 x `area` values, of each that it has.
std::int64_t colour_last(std::int64_t index, std::int64_t area);

}  // namespace bitwright
