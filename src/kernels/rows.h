#pragma once

#include <cstdint>
#include <span>

#include "kernels/values.h"

// What a pass does between its products, each in one visit to memory and on all threads. Arrays are
// row-major, and the arithmetic is in float32.
namespace bitwright::kernels {

/// y = w x r for each row, with r = (mean x^2 + epsilon)^-1/2.
struct RmsNorm {
  std::span<const float> weight;
  float epsilon = 0;
};

void normalize_rows(const RmsNorm& norm, std::int64_t rows, Values x, Values y);

/// With u = w dy, sum += r u - r^3 x mean(x u).
void add_norm_gradient(const RmsNorm& norm, std::int64_t rows, Values x, Values at_y, float* sum);

/// y = silu(gate) up. All have one type, as do the next function's.
void swiglu(std::int64_t size, Values gate, Values up, Values y);
void swiglu_gradient(std::int64_t size, Values gate, Values up, Values at_y, Values at_gate,
                     Values at_up);

/// Of heads [sequences][positions][heads][width], channel c < pairs turns with channel c + pairs.
struct Turns {
  const float* cos = nullptr;  ///< [positions][pairs], as is the next
  const float* sin = nullptr;
  std::int64_t positions = 0;
  std::int64_t heads = 0;
  std::int64_t width = 0;
  std::int64_t pairs = 0;
};

/// `x` and `y` have one type.
void turn_heads(const Turns& turns, std::int64_t tokens, Values x, Values y);

/// Multiplies each row by its factor. `x` and `y` have one type.
void scale_rows(std::span<const float> factors, std::int64_t width, Values x, Values y);

/// Rounds each `block` of values to 8 bits, in steps of its largest magnitude over 127. `x` and `y`
/// have one type.
void round_blocks(std::int64_t size, std::int64_t block, Values x, Values y);

/// The normalized Walsh-Hadamard transform of each `block`, a power of two from 16 up.
void hadamard(std::span<float> values, std::int64_t block);

/// sum += factor x
void add_multiple(std::span<float> sum, float factor, Values x);

/// NaN if any value is.
float largest_magnitude(std::int64_t size, Values x);

}  // namespace bitwright::kernels
