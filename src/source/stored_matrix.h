#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/safetensors.h"
#include "source/weights.h"

namespace bitwright {

/// MXFP4 has an E2M1 code for each weight, and a power of two for each block of 32.
struct Mxfp4Rows {
  std::vector<std::uint8_t> codes;
  std::vector<std::uint8_t> exponents;
};

/// A stored tensor of floats, seen as one matrix or as a stack whose rows are numbered through.
struct StoredMatrix {
  const StoredTensor* tensor = nullptr;
  Shape shape;  ///< of one matrix of the stack

  /// FP8 alone: one multiplier for each `block` of each matrix. Edge blocks may be partial.
  const StoredTensor* scales = nullptr;
  Shape block;
  bool mxfp4 = false;  ///< `tensor` has two codes a byte, the first one low, and `scales` exponents

  /// For whole blocks of such a tensor.
  void append_mxfp4(std::int64_t first, std::int64_t count, Mxfp4Rows& rows) const;

  /// Decodes the values from `first` on, in storage order. Refuses a NaN or an infinity.
  void decode(std::int64_t first, std::span<float> values) const;

  /// Fetch and release the pages of `count` values from `first` on.
  void fetch(std::int64_t first, std::int64_t count) const;
  void release(std::int64_t first, std::int64_t count) const;
};

bool is_fp8(Dtype dtype);

/// The blocks of length `block` that it takes to cover `extent`.
constexpr std::int64_t blocks_in(std::int64_t extent, std::int64_t block) {
  return (extent + block - 1) / block;
}

}  // namespace bitwright
