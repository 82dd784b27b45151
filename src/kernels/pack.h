#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace bitwright {

/// Packs codes below 2^bits, for 2 to 8 bits, lowest bit first: code i starts at bit i x bits.
/// Every bit of `out` after the last code is set to zero.
void pack_bit_stream(std::span<const std::uint8_t> codes, int bits, std::span<std::byte> out);

/// The inverse: fills `codes` from the start of `bytes`.
void unpack_bit_stream(std::span<const std::byte> bytes, int bits, std::span<std::uint8_t> codes);

/// Where some bits of a block's values lie among its bytes. The values are cut into runs. A run
/// takes `width` bits in each of `run` adjacent bytes; the next run takes the bits above those, or
/// moves on to the next `run` bytes when they are full.
struct BitField {
  int byte = 0;   ///< the first byte of the first run
  int width = 0;  ///< 1 to 8
  int run = 0;    ///< divides `count`
  int count = 0;  ///< how many values
  int shift = 0;  ///< the lowest bit taken from each value
  int first = 0;  ///< the first value
  int bit = 0;    ///< the lowest bit of the first run
};

/// The size of one block, before and after packing.
struct BlockSize {
  int values = 0;
  int bytes = 0;
};

/// ORs one field of each block of `values` into `bytes`, which hold as many blocks.
void pack_field(const BitField& field, BlockSize block, std::span<const std::uint8_t> values,
                std::span<std::byte> bytes);

}  // namespace bitwright
