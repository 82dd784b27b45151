#include "base/float_types.h"

#include <algorithm>
#include <cstring>

namespace bitwright {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class Decode>
void load_halves(const std::byte* bytes, std::span<float> values, Decode decode) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, bytes + 2 * i, 2);
    values[i] = decode(bits);
  }
}

template <class Encode>
void store_halves(std::span<const float> values, std::byte* bytes, Encode encode) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint16_t bits = encode(values[i]);
    std::memcpy(bytes + 2 * i, &bits, 2);
  }
}

// The exponent and mantissa fields of a small float nearest to a finite `magnitude`.
template <int kMantissa, int kBias>
std::uint32_t encode_magnitude(float magnitude) {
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
float decode_magnitude(std::uint32_t fields) {
  constexpr auto kStep = std::bit_cast<float>(std::uint32_t{128 - kBias - kMantissa} << 23);
  if (fields < (1U << kMantissa)) return static_cast<float>(fields) * kStep;
  return std::bit_cast<float>((fields << (23 - kMantissa)) + (std::uint32_t{127 - kBias} << 23));
}

}  // namespace

float from_f16(std::uint16_t bits) {
  const std::uint32_t fields = bits & 0x7FFFU;
  float magnitude = decode_magnitude<10, 15>(fields);
  if (fields >= 0x7C00) magnitude = fields == 0x7C00 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

std::uint16_t to_f16(float value) {
  if (std::isnan(value)) return 0x7E00;
  const std::uint32_t fields = encode_magnitude<10, 15>(std::min(std::abs(value), 65536.0F));
  return static_cast<std::uint16_t>(fields | (std::signbit(value) ? 0x8000U : 0U));
}

float from_e4m3(std::uint8_t bits) {
  const std::uint32_t fields = bits & 0x7FU;
  const float magnitude = fields == 0x7F ? NAN : decode_magnitude<3, 7>(fields);
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

std::uint8_t to_e4m3(float value) {
  if (std::isnan(value)) return 0x7F;
  const std::uint32_t fields = encode_magnitude<3, 7>(std::min(std::abs(value), kE4m3Max));
  return static_cast<std::uint8_t>(fields | (std::signbit(value) ? 0x80U : 0U));
}

float round_to(FloatType type, float value) {
  switch (type) {
    case FloatType::F16: return from_f16(to_f16(value));
    case FloatType::BF16: return from_bf16(to_bf16(value));
    case FloatType::F32: break;
  }
  return value;
}

void load_floats(FloatType type, std::span<const std::byte> bytes, std::span<float> values) {
  if (type == FloatType::F32) {
    std::memcpy(values.data(), bytes.data(), values.size_bytes());
  } else if (type == FloatType::F16) {
    load_halves(bytes.data(), values, [](std::uint16_t bits) { return from_f16(bits); });
  } else {
    load_halves(bytes.data(), values, [](std::uint16_t bits) { return from_bf16(bits); });
  }
}

void store_floats(FloatType type, std::span<const float> values, std::span<std::byte> bytes) {
  if (type == FloatType::F32) {
    std::memcpy(bytes.data(), values.data(), values.size_bytes());
  } else if (type == FloatType::F16) {
    store_halves(values, bytes.data(), [](float value) { return to_f16(value); });
  } else {
    store_halves(values, bytes.data(), [](float value) { return to_bf16(value); });
  }
}

}  // namespace bitwright
