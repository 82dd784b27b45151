#include "codec/input_rounding.h"

#include "codec/compressed.h"
#include "codec/encode.h"

namespace bitwright {
namespace {

// The largest FP8 scale times the largest FP4 level.
float nvfp4_range() { return kE4m3Max * input_codec(InputKind::Nvfp4).levels.high; }

}  // namespace

Codec input_codec(InputKind kind) {
  if (kind == InputKind::Nvfp4) return nvfp4_codec(kind);
  Codec codec = fp8_codec(kind == InputKind::Fp8PerGroup ? kFp8Block : 0, 1, FloatType::F32, kind);
  if (kind == InputKind::Int8PerToken) codec.levels = {.low = -127, .high = 127};
  codec.name = "rounded inputs";
  return codec;
}

InputRounding input_rounding_for(InputKind kind, float largest) {
  return {.kind = kind, .global_scale = largest > 0 ? nvfp4_range() / largest : 1};
}

InputRounding input_rounding_for(const Codec& codec, float largest) {
  InputRounding rounding = input_rounding_for(codec.inputs, largest);
  rounding.rotation = codec.rotation;
  return rounding;
}

EncodeOptions input_options(const InputRounding& rounding) {
  return {.largest = nvfp4_range() / rounding.global_scale};
}

}  // namespace bitwright
