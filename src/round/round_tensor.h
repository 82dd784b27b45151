#pragma once

#include "codec/encode.h"
#include "model/torch.h"

// `encode` for a contiguous float32 matrix, on whichever device holds it. The importance and the
// column feedback of `options` must point into that device's memory, as InputFactor's do.

namespace bitwright {

struct RoundedTensor {
  Quantized quantized;
  Tensor decoded;
};

RoundedTensor round_tensor(const Codec& codec, const Tensor& weights,
                           const EncodeOptions& options = {});

/// The decoded weights alone, which spares a GPU the copy of the codes.
Tensor rounded_values(const Codec& codec, const Tensor& weights, const EncodeOptions& options = {});

}  // namespace bitwright
