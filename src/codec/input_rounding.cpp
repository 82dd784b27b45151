#include "codec/input_rounding.h"

#include "codec/compressed.h"
#include "codec/encode.h"

namespace bitwright {
namespace {

// Inputs are rounded like weights, with one token for a row.
Codec codec_for(InputKind kind) {
  if (kind == InputKind::Nvfp4) return nvfp4_codec(kind);
  Codec codec = fp8_codec(kind == InputKind::Fp8PerGroup ? kFp8Block : 0, 1, FloatType::F32, kind);
  if (kind == InputKind::Int8PerToken) codec.levels = {.low = -127, .high = 127};
  codec.name = "rounded inputs";
  return codec;
}

// The largest FP8 scale times the largest FP4 level.
float nvfp4_range() { return kE4m3Max * codec_for(InputKind::Nvfp4).levels.high; }

}  // namespace

InputRounding input_rounding_for(InputKind kind, float largest) {
  return {.kind = kind, .global_scale = largest > 0 ? nvfp4_range() / largest : 1};
}

void round_inputs(const InputRounding& rounding, std::span<float> inputs, std::int64_t width) {
  if (rounding.kind == InputKind::Float) return;
  const EncodeOptions options{.largest = nvfp4_range() / rounding.global_scale};
  decode(encode(codec_for(rounding.kind), inputs, width, options), inputs);
}

}  // namespace bitwright
