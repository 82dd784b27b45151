#include "codec/compressed.h"

#include <fmt/format.h>

#include <array>

namespace bitwright {
namespace {

constexpr std::array kFp4Values{-6.0F, -4.0F, -3.0F, -2.0F, -1.5F, -1.0F, -0.5F, 0.0F,
                                0.5F,  1.0F,  1.5F,  2.0F,  3.0F,  4.0F,  6.0F};

std::string group_suffix(int group) { return group == 0 ? "" : fmt::format("g{}", group); }

}  // namespace

Codec integer_codec(int bits, int group, bool symmetric, FloatType scale_type, InputKind inputs) {
  std::string name = fmt::format("int{}{}{}", bits, group_suffix(group), symmetric ? "" : "a");
  if (inputs != InputKind::Float) name = name == "int8" ? "w8a8" : name + "-a8";
  const auto half = static_cast<float>(1 << (bits - 1));
  return {.name = name,
          .bits = bits,
          .levels = {.low = -half, .high = half - 1},
          .group = group,
          .block = group == 0 ? 1 : group,
          .scale_type = scale_type,
          .offset = symmetric ? OffsetKind::None : OffsetKind::ZeroPoint,
          .inputs = inputs};
}

Codec fp8_codec(int group, int group_rows, FloatType scale_type, InputKind inputs) {
  const char* tile = group == 0 ? "tensor" : "block";
  return {.name = fmt::format("fp8{}{}", group_rows == 1 ? group_suffix(group) : tile,
                              inputs == InputKind::Float ? "a16" : ""),
          .bits = 8,
          .levels = {.kind = Levels::Kind::E4m3, .low = -kE4m3Max, .high = kE4m3Max},
          .group = group,
          .group_rows = group_rows,
          .scale_type = scale_type,
          .inputs = inputs};
}

Codec nvfp4_codec(InputKind inputs) {
  return {.name = inputs == InputKind::Float ? "nvfp4a16" : "nvfp4",
          .bits = 4,
          .levels = {.kind = Levels::Kind::Table,
                     .low = kFp4Values.front(),
                     .high = kFp4Values.back(),
                     .table = kFp4Values},
          .group = kNvfp4Group,
          .block = kNvfp4Group,
          .scale = ScaleKind::E4m3,
          .inputs = inputs};
}

std::vector<Codec> compressed_codecs(FloatType scale_type) {
  std::vector<Codec> codecs;
  for (int bits = 2; bits <= 8; ++bits) {
    for (const int group : {0, 128, 64, 32}) {
      codecs.push_back(integer_codec(bits, group, true, scale_type));
      codecs.push_back(integer_codec(bits, group, false, scale_type));
    }
  }
  codecs.push_back(integer_codec(8, 0, true, scale_type, InputKind::Int8PerToken));
  codecs.push_back(fp8_codec(0, 1, scale_type, InputKind::Fp8PerToken));
  codecs.push_back(fp8_codec(kFp8Block, kFp8Block, scale_type, InputKind::Fp8PerGroup));
  codecs.push_back(nvfp4_codec(InputKind::Nvfp4));
  codecs.push_back(nvfp4_codec(InputKind::Float));
  return codecs;
}

}  // namespace bitwright
