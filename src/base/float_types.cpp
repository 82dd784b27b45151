#include "base/float_types.h"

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

}  // namespace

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
