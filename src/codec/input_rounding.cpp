#include "codec/input_rounding.h"

#include <array>

#include "codec/encode.h"

namespace bitwright {
namespace {

constexpr float kFp4Max = 6;
constexpr std::array<float, 15> kFp4{-6, -4, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 6};

// Inputs are rounded like weights, with one token for a row.
Codec codec_for(InputKind kind) {
  Codec codec{.name = "rounded inputs",
              .levels = {.kind = Levels::Kind::E4m3, .low = -kE4m3Max, .high = kE4m3Max},
              .scale_type = FloatType::F32};
  if (kind == InputKind::Int8PerToken) codec.levels = {.low = -127, .high = 127};
  if (kind == InputKind::Fp8PerGroup) codec.group = 128;
  if (kind == InputKind::Nvfp4) {
    codec.levels = {.kind = Levels::Kind::Table, .low = -kFp4Max, .high = kFp4Max, .table = kFp4};
    codec.group = 16;
    codec.scale = ScaleKind::E4m3;
  }
  return codec;
}

}  // namespace

InputRounding input_rounding_for(InputKind kind, float largest) {
  return {.kind = kind, .global_scale = largest > 0 ? kE4m3Max * kFp4Max / largest : 1};
}

void round_inputs(const InputRounding& rounding, std::span<float> inputs, std::int64_t width) {
  if (rounding.kind == InputKind::Float) return;
  const EncodeOptions options{.largest = kE4m3Max * kFp4Max / rounding.global_scale};
  decode(encode(codec_for(rounding.kind), inputs, width, options), inputs);
}

}  // namespace bitwright
