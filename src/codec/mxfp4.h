#pragma once

// MXFP4: E2M1 codes, with a power of two for each 32. Formats differ only in the order of the
// bytes.

#include "codec/quantized.h"

namespace bitwright {

/// Its levels have both zeros, so that a source's codes pass through unchanged.
Codec mxfp4_codec(std::string name);

/// E2M1 has a sign bit and then the magnitude, where our codes count up from the lowest level.
constexpr std::uint8_t to_e2m1(std::uint8_t code) { return code < 8 ? 15 - code : code - 8; }
constexpr std::uint8_t from_e2m1(std::uint8_t bits) { return bits < 8 ? bits + 8 : 15 - bits; }

/// From E2M1 codes, one a byte, and the exponents of their blocks.
Quantized from_mxfp4(const Codec& codec, std::int64_t cols, std::span<const std::uint8_t> codes,
                     std::span<const std::uint8_t> exponents);

}  // namespace bitwright
