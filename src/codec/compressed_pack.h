#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/quantized.h"

namespace bitwright {

/// How compressed-tensors stores a row of codes.
enum class Packing : std::uint8_t {
  Words,    ///< level - low as a bit stream, lowest bit first, padded to 32 bits
  Int8,     ///< the level, in two's complement
  Fp8,      ///< the E4M3 byte
  Nibbles,  ///< sign and magnitude, the even column in the low half
};

/// The packing that runtimes expect for one of compressed_codecs().
Packing usual_packing(const Codec& codec);

/// The 32-bit words that hold `count` codes.
constexpr std::int64_t packed_words(std::int64_t count, int bits) {
  return (count * bits + 31) / 32;
}

std::int64_t packed_row_bytes(Packing packing, int bits, std::int64_t cols);

template <class Bytes>
struct CompressedTensors {
  Bytes codes;        ///< [rows, packed_row_bytes]
  Bytes scales;       ///< [rows / group_rows rounded up, groups]
  Bytes zero_points;  ///< words [packed_words(rows), groups]: each column is packed as Words
};

/// In usual_packing. The results for successive rows join up if they break at multiples of 128.
CompressedTensors<std::vector<std::byte>> pack_compressed(const Quantized& quantized);

/// A whole stored matrix.
struct CompressedMatrix {
  Codec codec;
  Packing packing = Packing::Words;
  std::int64_t cols = 0;
  CompressedTensors<std::span<const std::byte>> tensors;
  float global_scale = 1;

  [[nodiscard]] std::span<const std::byte> code_rows(std::int64_t first, std::int64_t rows) const;
};

Quantized unpack_compressed(const CompressedMatrix& matrix, std::int64_t first_row,
                            std::int64_t rows);

}  // namespace bitwright
