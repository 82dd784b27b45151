#include "codec/ggml_layout.h"

#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "codec/small_floats.h"

namespace bitwright {
namespace {

constexpr std::array<float, 16> kIq4Table{-127, -104, -83, -65, -49, -35, -22, -10,
                                          1,    13,   25,  38,  53,  69,  89,  113};
constexpr Levels kIq4{.kind = Levels::Kind::Table, .low = -127, .high = 113, .table = kIq4Table};

constexpr Levels integers(float low, float high) { return {.low = low, .high = high}; }

// 32 weights under one F16 scale. Levels that start at zero come with an F16 offset.
Codec flat(const char* name, int bits, Levels levels) {
  const bool affine = levels.low == 0;
  return {.name = name,
          .bits = bits,
          .levels = levels,
          .group = 32,
          .block = 32,
          .negative_scales = levels.low != -levels.high && !affine,
          .offset = affine ? OffsetKind::Float : OffsetKind::None,
          .inputs = InputKind::Int8In32};
}

// 256 weights in groups whose scales, and offsets if the levels start at zero, are small integers.
Codec nested(const char* name, int bits, Levels levels, int group, int step_low, int step_high) {
  return {.name = name,
          .bits = bits,
          .levels = levels,
          .group = group,
          .block = 256,
          .scale = ScaleKind::Nested,
          .negative_scales = step_low < 0,
          .step_low = step_low,
          .step_high = step_high,
          .offset = levels.low == 0 ? OffsetKind::Nested : OffsetKind::None,
          .inputs = InputKind::Int8In256};
}

Codec two_bits_in_64() {
  Codec codec = flat("Q2_0", 2, integers(-1, 2));
  codec.group = codec.block = 64;
  codec.is_new = true;
  return codec;
}

Codec in_blocks(Codec small_floats, int block) {
  small_floats.block = block;
  small_floats.inputs = InputKind::Int8In32;
  return small_floats;
}

constexpr BitField nibbles_of_32(int byte) {
  return {.byte = byte, .width = 4, .run = 16, .count = 32};
}

constexpr BitField fifth_bits_of_32(int byte) {
  return {.byte = byte, .width = 1, .run = 1, .count = 32, .shift = 4};
}

// Q4_K and Q5_K. The first four scales and offsets have a byte each, whose two spare bits hold the
// tops of the last four; the rest of those share the last four bytes.
std::vector<BitField> six_bit_steps() {
  return {{.byte = 4, .width = 6, .run = 4, .count = 4},
          {.byte = 8, .width = 6, .run = 4, .count = 4, .first = 8},
          {.byte = 4, .width = 2, .run = 4, .count = 4, .shift = 4, .first = 4, .bit = 6},
          {.byte = 8, .width = 2, .run = 4, .count = 4, .shift = 4, .first = 12, .bit = 6},
          {.byte = 12, .width = 4, .run = 4, .count = 4, .first = 4},
          {.byte = 12, .width = 4, .run = 4, .count = 4, .first = 12, .bit = 4}};
}

}  // namespace

std::span<const GgmlLayout> ggml_layouts() {
  static const std::vector<GgmlLayout> layouts{
      {.codec = two_bits_in_64(), .codes = {{.byte = 2, .width = 2, .run = 1, .count = 64}}},
      {.codec = nested("Q2_K", 2, integers(0, 3), 16, 0, 15),
       .scale_at = 80,
       .offset_at = 82,
       .codes = {{.byte = 16, .width = 2, .run = 32, .count = 256}},
       .steps = {{.byte = 0, .width = 4, .run = 16, .count = 32}}},
      {.codec = nested("Q3_K", 3, integers(-4, 3), 16, -32, 31),
       .scale_at = 108,
       .codes = {{.byte = 32, .width = 2, .run = 32, .count = 256},
                 {.byte = 0, .width = 1, .run = 32, .count = 256, .shift = 2}},
       .steps = {{.byte = 96, .width = 4, .run = 8, .count = 16},
                 {.byte = 104, .width = 2, .run = 4, .count = 16, .shift = 4}}},
      {.codec = in_blocks(mxfp4_codec("MXFP4"), 32), .codes = {nibbles_of_32(1)}},
      {.codec = in_blocks(bare_nvfp4_codec("NVFP4"), 64),
       .codes = {{.byte = 4, .width = 4, .run = 8, .count = 64}}},
      {.codec = nested("IQ4_XS", 4, kIq4, 32, -32, 31),
       .codes = {{.byte = 8, .width = 4, .run = 16, .count = 256}},
       .steps = {{.byte = 4, .width = 4, .run = 1, .count = 8},
                 {.byte = 2, .width = 2, .run = 1, .count = 8, .shift = 4}}},
      {.codec = nested("Q4_K", 4, integers(0, 15), 32, 0, 63),
       .offset_at = 2,
       .codes = {{.byte = 16, .width = 4, .run = 32, .count = 256}},
       .steps = six_bit_steps()},
      {.codec = flat("IQ4_NL", 4, kIq4), .codes = {nibbles_of_32(2)}},
      {.codec = flat("Q4_0", 4, integers(-8, 7)), .codes = {nibbles_of_32(2)}},
      {.codec = flat("Q4_1", 4, integers(0, 15)), .offset_at = 2, .codes = {nibbles_of_32(4)}},
      {.codec = nested("Q5_K", 5, integers(0, 31), 32, 0, 63),
       .offset_at = 2,
       .codes = {{.byte = 48, .width = 4, .run = 32, .count = 256},
                 {.byte = 16, .width = 1, .run = 32, .count = 256, .shift = 4}},
       .steps = six_bit_steps()},
      {.codec = flat("Q5_0", 5, integers(-16, 15)),
       .codes = {nibbles_of_32(6), fifth_bits_of_32(2)}},
      {.codec = flat("Q5_1", 5, integers(0, 31)),
       .offset_at = 2,
       .codes = {nibbles_of_32(8), fifth_bits_of_32(4)}},
      {.codec = nested("Q6_K", 6, integers(-32, 31), 16, -128, 127),
       .scale_at = 208,
       .codes = {{.byte = 0, .width = 4, .run = 64, .count = 256},
                 {.byte = 128, .width = 2, .run = 32, .count = 256, .shift = 4}},
       .steps = {{.byte = 192, .width = 8, .run = 16, .count = 16}}},
      {.codec = flat("Q8_0", 8, integers(-127, 127)),
       .codes = {{.byte = 2, .width = 8, .run = 32, .count = 32}}},
  };
  return layouts;
}

void store_half(float value, std::byte* out) {
  const std::uint16_t bits = to_f16(value);
  if (from_f16(bits) != value || std::isinf(value)) fail("the scale {} is not an F16", value);
  std::memcpy(out, &bits, sizeof bits);
}

}  // namespace bitwright
