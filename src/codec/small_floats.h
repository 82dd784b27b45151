#pragma once

// Small floats under scales of one byte. MXFP4 has E2M1 codes with a power of two for each 32,
// MXFP8 has E4M3 codes in their place, and NVFP4 has an E4M3 scale for each 16. Formats differ only
// in the order of the bytes.

#include "codec/quantized.h"

namespace bitwright {

/// Its levels have both zeros, so that a source's codes pass through unchanged.
Codec mxfp4_codec(std::string name);
Codec mxfp8_codec(std::string name);

/// As GGUF and MLX have it, without a scale for the tensor.
Codec bare_nvfp4_codec(std::string name);

std::byte scale_byte(const Codec& codec, float scale);

/// E2M1 has a sign bit and then the magnitude, where our codes count up from the lowest level.
constexpr std::uint8_t to_e2m1(std::uint8_t code) { return code < 8 ? 15 - code : code - 8; }
constexpr std::uint8_t from_e2m1(std::uint8_t bits) { return bits < 8 ? bits + 8 : 15 - bits; }

/// From E2M1 or E4M3 codes, one a byte, and the bytes of their scales.
Quantized from_small_floats(const Codec& codec, std::int64_t cols,
                            std::span<const std::uint8_t> codes,
                            std::span<const std::uint8_t> scales);

}  // namespace bitwright
