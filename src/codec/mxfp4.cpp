#include "codec/mxfp4.h"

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

Quantized from_mxfp4(const Codec& codec, std::int64_t cols, std::span<const std::uint8_t> codes,
                     std::span<const std::uint8_t> exponents) {
  Quantized rows{.codec = codec, .rows = std::ssize(codes) / cols, .cols = cols};
  rows.codes.resize(codes.size());
  rows.scales.resize(exponents.size());
  rows.offsets.resize(exponents.size());
  std::ranges::transform(codes, rows.codes.begin(), from_e2m1);
  std::ranges::transform(exponents, rows.scales.begin(), from_e8m0);
  return rows;
}

}  // namespace bitwright
