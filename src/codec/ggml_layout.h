#pragma once

#include <span>
#include <vector>

#include "codec/codec.h"
#include "kernels/pack.h"

namespace bitwright {

/// Where a ggml block keeps each part of scale x level[code] + offset.
/// An integer of 8 bits is two's complement; a narrower one counts up from its lowest value.
struct GgmlLayout {
  Codec codec;
  int scale_at = 0;   ///< the byte of the scale, or of the F16 that multiplies the steps
  int offset_at = 0;  ///< the same for the offset, if the codec has one
  std::vector<BitField> codes;

  /// Nested codecs only: the integer of each group's scale, then that of each group's offset.
  std::vector<BitField> steps;
};

/// The block types with no codebook, from small to large.
std::span<const GgmlLayout> ggml_layouts();

/// Fails unless `value` is a finite F16.
void store_half(float value, std::byte* out);

}  // namespace bitwright
