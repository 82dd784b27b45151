#pragma once

#include "codec/quantized.h"

// With the codes and all integers fixed, what is left to choose are the floats that a format
// stores: a scale and perhaps an offset for each cell, which is a block if scales nest and else a
// group.
namespace bitwright {

/// Factors on a cell's two floats. A zero point's offset follows the scale.
struct Stretch {
  float scale = 0;
  float offset = 0;
};

/// The weights in a cell, or 0 if the codec's floats are too coarse to tune or rows share them.
std::int64_t cell_width(const Codec& codec, std::int64_t cols);

/// Multiplies each cell's floats, [rows, cells], and rounds them to what the format stores.
void stretch_cells(Quantized& quantized, std::span<const Stretch> factors);

/// The gradient at factors of 1, from the one at the decoded weights.
std::vector<Stretch> stretch_gradient(const Quantized& quantized,
                                      std::span<const float> at_weights);

}  // namespace bitwright
