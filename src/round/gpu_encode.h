#pragma once

#include "codec/encode.h"
#include "model/torch.h"

namespace bitwright {

/// The arrays of Quantized, still on the GPU.
struct GpuRounded {
  Tensor decoded;
  Tensor codes;
  Tensor scales;
  Tensor offsets;
  Tensor block_scales;
  Tensor block_offsets;
  float global_scale = 1;
};

/// Takes the steps of `encode`, for any codec but a float one. Our kernels do what is sequential, a
/// panel of columns at a time, and matrix products carry the errors from one panel to the rest.
GpuRounded encode_on_gpu(const Codec& codec, const Tensor& weights, const EncodeOptions& options);

}  // namespace bitwright
