#pragma once

#include "codec/codec.h"

namespace bitwright {

/// Whether llama.cpp holds a matrix's inputs, or sums of 16 or 32 adjacent ones, in FP16 to
/// multiply by this type, on a CPU or with CUDA. Beyond FP16's range the product is then NaN.
bool holds_inputs_in_half(const Codec& codec);

}  // namespace bitwright
