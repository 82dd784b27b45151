#pragma once

#include "kernels/values.h"
#include "model/torch.h"

// What lies between a pass's products. On the CPU each is one of kernels/rows.h, and elsewhere
// LibTorch's operators. Operands are float32 or bfloat16.
namespace bitwright {

/// The first element of a tensor of the CPU, as kernels take it.
kernels::Values values_in(const Tensor& x);

/// The RMS norm over the last axis, computed in float32. It has a gradient for x.
Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon, at::ScalarType type);

/// Adds the gradient at x, from that at the norm's output, to the float32 `sum`.
void add_rms_norm_gradient(const Tensor& x, const Tensor& weight, double epsilon,
                           const Tensor& at_output, const Tensor& sum);

/// silu(gate) up, with gradients.
Tensor swiglu(const Tensor& gate, const Tensor& up);

/// Of x [sequences, positions, heads, width], turns channel c with channel c + pairs. The tables
/// are float32 [positions, pairs]. It has a gradient for x.
Tensor turn_heads(const Tensor& x, const Tensor& cos, const Tensor& sin);

/// x with each token's row scaled by the root of its weight.
Tensor weighted(const Tensor& x, const Tensor& weights);

/// See kernels::round_blocks.
Tensor rounded_blocks(const Tensor& x, std::int64_t block);

/// sum += factor x, for a float32 sum.
void add_multiple(const Tensor& sum, double factor, const Tensor& x);

/// By magnitude.
float largest_element(const Tensor& x);

}  // namespace bitwright
