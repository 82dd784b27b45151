#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codec/codec.h"

namespace bitwright {

/// Rounded rows of a matrix, not yet packed. Every array is row-major, and every scale and offset
/// is exactly what the format stores, so a packer recovers a nested integer or a zero point by
/// dividing (0 where the divisor is 0).
struct Quantized {
  Codec codec;
  std::int64_t rows = 0;
  std::int64_t cols = 0;

  std::vector<float> values;         ///< [rows, cols]; float formats only
  std::vector<std::uint8_t> codes;   ///< [rows, cols]; see Levels
  std::vector<float> scales;         ///< [rows, groups]; repeated down a group of rows
  std::vector<float> offsets;        ///< [rows, groups]; zeros where the format has none
  std::vector<float> block_scales;   ///< [rows, blocks]; nested formats only
  std::vector<float> block_offsets;  ///< [rows, blocks]; offset = -integer x this
  float global_scale = 1;            ///< if the codec has one: scale = FP8 value / this
};

/// `count` of the rows, from `first` on.
Quantized some_rows(const Quantized& all, std::int64_t first, std::int64_t count);

/// The weights that `quantized` stands for, [rows, cols].
void decode(const Quantized& quantized, std::span<float> weights);

}  // namespace bitwright
