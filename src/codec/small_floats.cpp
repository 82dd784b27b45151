#include "codec/small_floats.h"

#include <algorithm>
#include <array>

namespace bitwright {
namespace {

constexpr std::array<float, 16> kLevels{-6, -4,  -3, -2,  -1.5, -1, -0.5, -0.0F,
                                        0,  0.5, 1,  1.5, 2,    3,  4,    6};

}  // namespace

Codec mxfp4_codec(std::string name) {
  return {.name = std::move(name),
          .bits = 4,
          .levels = {.kind = Levels::Kind::Table, .low = -6, .high = 6, .table = kLevels},
          .group = kMxBlock,
          .block = kMxBlock,
          .scale = ScaleKind::E8m0};
}

Codec mxfp8_codec(std::string name) {
  Codec codec = mxfp4_codec(std::move(name));
  codec.bits = 8;
  codec.levels = {.kind = Levels::Kind::E4m3, .low = -kE4m3Max, .high = kE4m3Max};
  return codec;
}

Codec bare_nvfp4_codec(std::string name) {
  Codec codec = mxfp4_codec(std::move(name));
  codec.group = codec.block = 16;
  codec.scale = ScaleKind::BareE4m3;
  return codec;
}

std::byte scale_byte(const Codec& codec, float scale) {
  return std::byte{codec.scale == ScaleKind::E8m0 ? to_e8m0(scale) : to_e4m3(scale)};
}

Quantized from_small_floats(const Codec& codec, std::int64_t cols,
                            std::span<const std::uint8_t> codes,
                            std::span<const std::uint8_t> scales) {
  Quantized rows{.codec = codec, .rows = std::ssize(codes) / cols, .cols = cols};
  rows.codes.assign(codes.begin(), codes.end());
  rows.scales.resize(scales.size());
  rows.offsets.resize(scales.size());
  if (codec.bits == 4) std::ranges::transform(codes, rows.codes.begin(), from_e2m1);
  std::ranges::transform(scales, rows.scales.begin(),
                         codec.scale == ScaleKind::E8m0 ? from_e8m0 : from_e4m3);
  return rows;
}

}  // namespace bitwright
