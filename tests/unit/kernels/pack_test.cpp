#include "kernels/pack.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <vector>

#include "base/random.h"

namespace bitwright {
namespace {

using Values = std::vector<std::uint8_t>;
using Bytes = std::vector<std::byte>;

Values random_values(std::size_t count, int bits) {
  Values values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = keyed_bits({count, i}) % (1U << bits);
  return values;
}

// The scalar twin of both kernels moves one bit at a time.
void copy_bit(std::uint8_t value, int bit, Bytes& bytes, std::size_t position) {
  bytes.at(position / 8) |= static_cast<std::byte>(((value >> bit) & 1) << (position % 8));
}

Bytes twin_field(const BitField& field, BlockSize block, const Values& values) {
  Bytes bytes(values.size() / block.values * block.bytes);
  for (std::size_t b = 0; b < values.size() / block.values; ++b) {
    for (int i = 0; i < field.count; ++i) {
      const int run = i / field.run;
      const int byte = field.byte + run / (8 / field.width) * field.run + i % field.run;
      const int low = field.bit + run % (8 / field.width) * field.width;
      for (int bit = 0; bit < field.width; ++bit) {
        copy_bit(values[b * block.values + field.first + i], field.shift + bit, bytes,
                 8 * (b * block.bytes + byte) + low + bit);
      }
    }
  }
  return bytes;
}

class Packing : public testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(EveryTarget, Packing,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

TEST_P(Packing, StreamsEqualTheTwinAndComeBack) {
  for (int bits = 2; bits <= 8; ++bits) {
    for (const std::size_t count : {0, 1, 7, 8, 9, 172, 1023, 1024, 1025, 2500}) {
      const Values codes = random_values(count, bits);
      Bytes expected((count * bits + 7) / 8 + 3);
      for (std::size_t i = 0; i < count * bits; ++i) {
        copy_bit(codes[i / bits], static_cast<int>(i % bits), expected, i);
      }
      Bytes packed(expected.size(), std::byte{0xFF});
      pack_bit_stream(codes, bits, packed);
      ASSERT_EQ(packed, expected) << count << " codes of " << bits << " bits";

      for (std::size_t i = count * bits; i < 8 * packed.size(); ++i) copy_bit(1, 0, packed, i);
      Values back(count, 0xFF);
      unpack_bit_stream(packed, bits, back);
      ASSERT_EQ(back, codes) << count << " codes of " << bits << " bits";
    }
  }
}

TEST_P(Packing, FieldsEqualTheTwin) {
  for (const int width : {1, 2, 4, 6, 8}) {
    for (const int run : {1, 3, 4, 8, 16, 32, 64}) {
      const int spare = 8 % width;
      const BitField field{.byte = 3,
                           .width = width,
                           .run = run,
                           .count = 9 * run,
                           .shift = (8 - width) / 2,
                           .first = 5,
                           .bit = spare};
      const BlockSize block{.values = field.count + 6, .bytes = field.count + 7};
      const Values values = random_values(std::size_t{3} * block.values, 8);
      const Bytes expected = twin_field(field, block, values);
      Bytes packed(expected.size());
      pack_field(field, block, values, packed);
      ASSERT_EQ(packed, expected) << "width " << width << ", run " << run;
    }
  }
}

TEST(BitStream, StartsAtTheLowestBit) {
  Bytes packed(2);
  pack_bit_stream(Values{0b001, 0b010, 0b111}, 3, packed);
  EXPECT_EQ(packed, (Bytes{std::byte{0b11'010'001}, std::byte{0b1}}));
}

TEST(BitStream, SizesThatDisagreeAreErrors) {
  Values codes(8);
  Bytes bytes(2);
  EXPECT_THROW(pack_bit_stream(codes, 3, bytes), std::runtime_error);
  EXPECT_THROW(unpack_bit_stream(bytes, 3, codes), std::runtime_error);
  EXPECT_THROW(pack_field({.width = 4, .run = 4, .count = 8}, {8, 4}, codes, bytes),
               std::runtime_error);
}

}  // namespace
}  // namespace bitwright
