#pragma once

#include <hwy/aligned_allocator.h>

#include <cstdint>
#include <span>

#include "kernels/values.h"

// Matrix products for CPUs that multiply integers faster than floats. Each stretch of values along
// the summed axis is scaled to a set length and rounded. By Cauchy-Schwarz, no sum over a stretch
// then overflows.
//
//   | Integers | Stretch | Sums in | Rate on AVX2 | Relative error on Gaussian values  |
//   | 16 bits  | 256     | 32 bits | 2 x float32  | 2e-4, a tenth of bfloat16's own    |
//   | 8 and 7  | 64      | 16 bits | 4 x float32  | 1.5e-2, which serves for statistics |
namespace bitwright::kernels {

/// One side of a product: the rows of the left matrix, or the columns of the right one.
struct Lines {
  Values values;
  std::int64_t count = 0;
  std::int64_t line_stride = 0;
  std::int64_t depth_stride = 0;  ///< along the summed axis
};

enum class Integers : std::uint8_t { Of16Bits, Of8Bits };
enum class Side : std::uint8_t { Left, Right };

/// Lines as a product takes them, which can serve many.
struct PackedLines {
  std::int64_t count = 0;
  std::int64_t depth = 0;
  Integers integers = Integers::Of16Bits;
  hwy::AlignedFreeUniquePtr<float[]> words;  // NOLINT(modernize-avoid-c-arrays)
};

/// A value that is not finite will make its line's results NaN.
PackedLines pack_lines(const Lines& lines, std::int64_t depth, Integers integers, Side side);

/// Row-major.
struct ProductOutput {
  Values values;
  std::int64_t stride = 0;
  bool add = false;    ///< to what is there
  bool lower = false;  ///< nothing is needed above the diagonal that ends in the last element
};

struct RightSide {
  const PackedLines* lines = nullptr;
  ProductOutput out;
};

/// For each right side, out[i, j] = the sum over k of left[i, k] right[j, k], on all threads. The
/// result does not depend on their number.
void integer_product(const PackedLines& left, std::span<const RightSide> rights);

}  // namespace bitwright::kernels
