#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/host_device.h"

namespace bitwright {

enum class FloatType : std::uint8_t { F32, F16, BF16 };

inline constexpr float kF16Max = 65504.0F;
inline constexpr float kE4m3Max = 448.0F;

constexpr int byte_width(FloatType type) { return type == FloatType::F32 ? 4 : 2; }

BITWRIGHT_HOST_DEVICE float from_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

/// Rounds to nearest, ties to even, as do the other encoders here.
BITWRIGHT_HOST_DEVICE std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (std::isnan(value)) return 0x7FC0;
  return static_cast<std::uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

// The exponent and mantissa fields of a small float nearest to a finite `magnitude`.
template <int kMantissa, int kBias>
BITWRIGHT_HOST_DEVICE std::uint32_t encode_magnitude(float magnitude) {
  constexpr int kDropped = 23 - kMantissa;
  constexpr auto kSmallestNormal = std::bit_cast<float>(std::uint32_t{128 - kBias} << 23);
  if (magnitude < kSmallestNormal) {
    // Adding a number whose last place is one subnormal step leaves the code in the low bits.
    constexpr float kShifter = kSmallestNormal * (1 << kDropped);
    return std::bit_cast<std::uint32_t>(magnitude + kShifter) -
           std::bit_cast<std::uint32_t>(kShifter);
  }
  const auto bits = std::bit_cast<std::uint32_t>(magnitude) - (std::uint32_t{127 - kBias} << 23);
  return (bits + (1U << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1)) >> kDropped;
}

template <int kMantissa, int kBias>
BITWRIGHT_HOST_DEVICE float decode_magnitude(std::uint32_t fields) {
  constexpr auto kStep = std::bit_cast<float>(std::uint32_t{128 - kBias - kMantissa} << 23);
  if (fields < (1U << kMantissa)) return static_cast<float>(fields) * kStep;
  return std::bit_cast<float>((fields << (23 - kMantissa)) + (std::uint32_t{127 - kBias} << 23));
}

BITWRIGHT_HOST_DEVICE float from_f16(std::uint16_t bits) {
  const std::uint32_t fields = bits & 0x7FFFU;
  float magnitude = decode_magnitude<10, 15>(fields);
  if (fields >= 0x7C00) magnitude = fields == 0x7C00 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

BITWRIGHT_HOST_DEVICE std::uint16_t to_f16(float value) {
  if (std::isnan(value)) return 0x7E00;
  const std::uint32_t fields = encode_magnitude<10, 15>(std::min(std::abs(value), 65536.0F));
  return static_cast<std::uint16_t>(fields | (std::signbit(value) ? 0x8000U : 0U));
}

/// FP8 E4M3 has no infinity, so encoding saturates at 448.
BITWRIGHT_HOST_DEVICE float from_e4m3(std::uint8_t bits) {
  const std::uint32_t fields = bits & 0x7FU;
  const float magnitude = fields == 0x7F ? NAN : decode_magnitude<3, 7>(fields);
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

BITWRIGHT_HOST_DEVICE std::uint8_t to_e4m3(float value) {
  if (std::isnan(value)) return 0x7F;
  const std::uint32_t fields = encode_magnitude<3, 7>(std::min(std::abs(value), float{kE4m3Max}));
  return static_cast<std::uint8_t>(fields | (std::signbit(value) ? 0x80U : 0U));
}

/// The nearest value that `type` can hold; infinite if it overflows.
float round_to(FloatType type, float value);

/// Little-endian bytes to floats and back. The bytes need no alignment.
void load_floats(FloatType type, std::span<const std::byte> bytes, std::span<float> values);
void store_floats(FloatType type, std::span<const float> values, std::span<std::byte> bytes);

/// MXFP4's block of weights that share a power of two.
inline constexpr int kMxBlock = 32;

/// The byte e stands for 2^(e - 127).
BITWRIGHT_HOST_DEVICE float from_e8m0(std::uint8_t exponent) {
  return std::bit_cast<float>(exponent == 0 ? 1U << 22 : std::uint32_t{exponent} << 23);
}

/// Rounds a positive value down.
BITWRIGHT_HOST_DEVICE std::uint8_t to_e8m0(float value) {
  return static_cast<std::uint8_t>(std::bit_cast<std::uint32_t>(value) >> 23);
}

}  // namespace bitwright
