#include "base/float_types.h"

#include <gmock/gmock.h>

#include <limits>
#include <numeric>
#include <vector>

namespace bitwright {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct SmallFloat {
  const char* name;
  int mantissa_bits;
  int bias;
  unsigned sign;
  unsigned largest;  ///< the code of the largest finite value
  unsigned beyond;   ///< what larger values encode as
  float (*decode)(unsigned);
  unsigned (*encode)(float);

  /// The textbook value of a code without its sign, as if none were reserved.
  [[nodiscard]] double value(unsigned code) const {
    const int exponent = static_cast<int>(code >> mantissa_bits);
    const double fraction = std::ldexp(code % (1U << mantissa_bits), -mantissa_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  }
};

class SmallFloatTest : public testing::TestWithParam<SmallFloat> {};

TEST_P(SmallFloatTest, DecodesEveryCode) {
  const SmallFloat& type = GetParam();
  for (unsigned code = 0; code < 2 * type.sign; ++code) {
    const unsigned magnitude = code % type.sign;
    const float decoded = type.decode(code);
    if (magnitude > type.beyond) {
      ASSERT_TRUE(std::isnan(decoded)) << code;
      continue;
    }
    ASSERT_EQ(std::abs(decoded), magnitude > type.largest ? kInfinity : type.value(magnitude))
        << code;
    ASSERT_EQ(std::signbit(decoded), code >= type.sign) << code;
  }
}

TEST_P(SmallFloatTest, RoundsOnBothSidesOfEveryMidpointAndTiesToEven) {
  const SmallFloat& type = GetParam();
  for (unsigned code = 0; code <= type.largest; ++code) {
    const unsigned next = std::min(code + 1, type.beyond);
    const auto middle = static_cast<float>((type.value(code) + type.value(code + 1)) / 2);
    for (const auto& [value, wanted] : {std::pair{static_cast<float>(type.value(code)), code},
                                        {std::nextafter(middle, 0.0F), code},
                                        {middle, code % 2 == 0 ? code : next},
                                        {std::nextafter(middle, kInfinity), next}}) {
      ASSERT_EQ(type.encode(value), wanted) << value;
      ASSERT_EQ(type.encode(-value), wanted | type.sign) << value;
    }
  }
}

TEST_P(SmallFloatTest, EncodesTheExtremes) {
  const SmallFloat& type = GetParam();
  EXPECT_EQ(type.encode(std::numeric_limits<float>::max()), type.beyond);
  EXPECT_EQ(type.encode(-kInfinity), type.beyond | type.sign);
  EXPECT_EQ(type.encode(std::numeric_limits<float>::denorm_min()), 0);
  for (const std::uint32_t nan : {0x7F800001U, 0x7FC00000U, 0xFFFFFFFFU}) {
    EXPECT_TRUE(std::isnan(type.decode(type.encode(std::bit_cast<float>(nan)))));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Types, SmallFloatTest,
    testing::Values(SmallFloat{"F16", 10, 15, 0x8000, 0x7BFF, 0x7C00,
                               [](unsigned code) { return from_f16(code); },
                               [](float value) -> unsigned { return to_f16(value); }},
                    SmallFloat{"BF16", 7, 127, 0x8000, 0x7F7F, 0x7F80,
                               [](unsigned code) { return from_bf16(code); },
                               [](float value) -> unsigned { return to_bf16(value); }},
                    SmallFloat{"E4M3", 3, 7, 0x80, 0x7E, 0x7E,
                               [](unsigned code) { return from_e4m3(code); },
                               [](float value) -> unsigned { return to_e4m3(value); }}),
    [](const auto& info) { return info.param.name; });

TEST(FloatSpans, AreLittleEndianAtAnyAlignment) {
  const std::vector<std::pair<FloatType, std::vector<unsigned char>>> cases{
      {FloatType::F32, {0, 0, 0x80, 0x3F, 0, 0, 0x20, 0xC0}},
      {FloatType::F16, {0, 0x3C, 0, 0xC1}},
      {FloatType::BF16, {0x80, 0x3F, 0x20, 0xC0}}};
  for (const auto& [type, wanted] : cases) {
    std::vector<unsigned char> storage(wanted.size() + 1);
    const auto odd = std::span(storage).subspan(1);
    store_floats(type, std::vector{1.0F, -2.5F}, std::as_writable_bytes(odd));
    EXPECT_THAT(odd, testing::ElementsAreArray(wanted));
    std::vector<float> values(2);
    load_floats(type, std::as_bytes(odd), values);
    EXPECT_THAT(values, testing::ElementsAre(1.0F, -2.5F));
  }
}

TEST(FloatSpans, LoadEveryF16CodeAsTheScalarDecoderDoes) {
  std::vector<std::uint16_t> codes(1 << 16);
  std::iota(codes.begin(), codes.end(), 0);
  std::vector<float> values(codes.size());
  load_floats(FloatType::F16, std::as_bytes(std::span(codes)), values);
  for (const std::uint16_t code : codes)
    ASSERT_THAT(values[code], testing::NanSensitiveFloatEq(from_f16(code)));
}

TEST(RoundTo, KeepsWhatEachTypeCanHold) {
  EXPECT_EQ(round_to(FloatType::F32, 1027.25F), 1027.25F);
  EXPECT_EQ(round_to(FloatType::F16, 1027.25F), 1027.0F);
  EXPECT_EQ(round_to(FloatType::BF16, 1027.25F), 1024.0F);
  EXPECT_EQ(round_to(FloatType::F16, 1e5F), kInfinity);
}

}  // namespace
}  // namespace bitwright
