#pragma once

#include <array>

#include "round/round_tensor.h"

namespace bitwright {

/// The arrays of Quantized, still on the GPU.
struct GpuRounded {
  Tensor decoded;
  Tensor codes;
  std::array<Tensor, 4> grids;  ///< scales, offsets, block scales and block offsets
  float global_scale = 1;
  bool overflows = false;
};

/// Takes the steps of `encode`, for any codecs but float ones. A launch serves one tile of every
/// block of all the matrices that are alike enough. Our kernels do what is sequential, a panel of
/// columns at a time, and matrix products bring the errors of other panels.
std::vector<GpuRounded> encode_on_gpu(std::span<const RoundJob> jobs);

}  // namespace bitwright
