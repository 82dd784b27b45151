#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

namespace bitwright {

enum class FloatType : std::uint8_t { F32, F16, BF16 };

inline constexpr float kF16Max = 65504.0F;
inline constexpr float kE4m3Max = 448.0F;

constexpr int byte_width(FloatType type) { return type == FloatType::F32 ? 4 : 2; }

inline float from_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

/// Rounds to nearest, ties to even, as do the other encoders here.
inline std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (std::isnan(value)) return 0x7FC0;
  return static_cast<std::uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

float from_f16(std::uint16_t bits);
std::uint16_t to_f16(float value);

/// FP8 E4M3 has no infinity, so encoding saturates at 448.
float from_e4m3(std::uint8_t bits);
std::uint8_t to_e4m3(float value);

/// The nearest value that `type` can hold; infinite if it overflows.
float round_to(FloatType type, float value);

/// Little-endian bytes to floats and back. The bytes need no alignment.
void load_floats(FloatType type, std::span<const std::byte> bytes, std::span<float> values);
void store_floats(FloatType type, std::span<const float> values, std::span<std::byte> bytes);

}  // namespace bitwright
