#pragma once

#include <cstdint>

// A product of bfloat16 matrices for CPUs that cannot multiply them. AVX2 multiplies pairs of
// 16-bit integers faster than float32, so each stretch of 256 values along the summed axis is
// scaled to a length of 32,767 and rounded. By Cauchy-Schwarz, no sum over a stretch then overflows
// 32 bits. On Gaussian values the relative error is 2e-4, a tenth of bfloat16's own.
namespace bitwright::kernels {

/// One side of a product: the rows of the left matrix, or the columns of the right one.
struct Bf16Lines {
  const std::uint16_t* data = nullptr;
  std::int64_t count = 0;
  std::int64_t line_stride = 0;
  std::int64_t depth_stride = 0;  ///< along the summed axis
};

/// Row-major, in float32 or bfloat16.
struct ProductOutput {
  void* data = nullptr;
  std::int64_t stride = 0;
  bool bf16 = false;
  bool add = false;  ///< to what is there
};

/// out[i, j] = the sum over k < depth of left[i, k] right[j, k], on all threads. The result does
/// not depend on their number. A value that is not finite makes its line's results NaN.
void integer_product(const Bf16Lines& left, const Bf16Lines& right, std::int64_t depth,
                     const ProductOutput& out);

}  // namespace bitwright::kernels
