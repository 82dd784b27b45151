#include "codec/encode.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "base/parallel.h"
#include "codec/input_rounding.h"
#include "support/every_codec.h"
#include "support/random_values.h"
#include "support/refusal.h"

namespace bitwright {
namespace {

using Floats = std::vector<float>;

constexpr std::int64_t kCols = 256;

Floats round_trip(const Codec& codec, const Floats& weights, bool search) {
  Floats decoded(weights.size());
  decode(encode(codec, weights, kCols, {.search = search}), decoded);
  return decoded;
}

double snr(const Floats& weights, const Floats& decoded) {
  double signal = 0;
  double noise = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    signal += std::pow(weights[i], 2);
    noise += std::pow(weights[i] - decoded[i], 2);
  }
  return 10 * std::log10(signal / noise);
}

TEST(Encode, SearchBeatsNearestInEveryCodec) {
  const Floats weights = gaussian(150 * kCols, 1, 0.02);
  for (const Codec& codec : every_codec()) {
    const double nearest = snr(weights, round_trip(codec, weights, false));
    const bool fp8 = codec.levels.kind == Levels::Kind::E4m3;
    if (codec.bits > 2) {
      EXPECT_GT(nearest, fp8 ? 31 : 6.02 * codec.bits - 8) << codec.name;
    }
    if (fp8 && codec.has_byte_scales()) continue;  // a power of two leaves its levels as they are
    EXPECT_GT(snr(weights, round_trip(codec, weights, true)), nearest) << codec.name;
  }
}

// Stock MLX rounding of Gaussian weights in groups of 64 gives these ratios.
TEST(Encode, MatchesStockAffineRoundingAndSearchAddsNearlyADecibel) {
  const Floats weights = gaussian(256 * kCols, 2, 0.02);
  for (const auto& [bits, stock] : {std::pair{4, 20.8}, {5, 27.1}, {6, 33.3}, {8, 45.4}}) {
    const Codec codec = mlx_affine_codec(bits, 64, FloatType::BF16);
    const double nearest = snr(weights, round_trip(codec, weights, false));
    EXPECT_NEAR(nearest, stock, 0.5) << bits;
    EXPECT_GT(snr(weights, round_trip(codec, weights, true)), nearest + 0.8) << bits;
  }
}

TEST(Encode, AwkwardRowsKeepABoundedError) {
  Floats lone(kCols);
  lone[77] = -3;
  Floats positive = gaussian(kCols, 3, 0.1);
  for (float& weight : positive) weight += 1;
  Floats negative = positive;
  for (float& weight : negative) weight = -weight;
  for (const Floats& row : {Floats(kCols, 0), Floats(kCols, -0.0F), Floats(kCols, 1e-20F),
                            Floats(kCols, 1e-42F), Floats(kCols, 0.37F), Floats(kCols, -0.37F),
                            lone, positive, negative, gaussian(kCols, 4, 3e-10)}) {
    for (const Codec& codec : every_codec()) {
      for (const bool search : {false, true}) {
        const double bound = largest_magnitude(row) * (codec.bits == 2 ? 0.7 : 0.3) + 2e-9;
        ASSERT_THAT(round_trip(codec, row, search),
                    testing::Pointwise(testing::FloatNear(bound), row))
            << codec.name << (search ? " searched" : "") << ", from " << row[0];
      }
    }
  }
}

TEST(Encode, HugeRowsFitOrAreRefusedByName) {
  const Floats weights = gaussian(kCols, 5, 3e6);
  int refused = 0;
  for (const Codec& codec : every_codec()) {
    const std::string outcome = refusal(
        [&] { EXPECT_GT(snr(weights, round_trip(codec, weights, true)), 5) << codec.name; });
    if (outcome == "accepted") continue;
    ++refused;
    EXPECT_THAT(outcome, testing::HasSubstr(codec.name));
    EXPECT_EQ(codec.scale_type, FloatType::F16);
  }
  EXPECT_GT(refused, 0);
  EXPECT_THAT(refusal([&] { encode(float_codec(FloatType::F16), weights, kCols); }),
              testing::HasSubstr("f16"));
}

TEST(Encode, ImportanceMovesErrorOffTheColumnsThatMatter) {
  const Floats weights = gaussian(64 * kCols, 6);
  Floats importance(kCols, 1);
  for (std::int64_t c = 0; c < kCols; c += 16) importance[c] = 300;
  for (const char* name : {"Q2_K", "Q4_K", "IQ4_XS", "Q5_0"}) {
    const auto weighted_error = [&](std::span<const float> given) {
      Floats decoded(weights.size());
      decode(encode(*find_ggml_codec(name), weights, kCols, {.search = true, .importance = given}),
             decoded);
      double sum = 0;
      for (std::size_t i = 0; i < weights.size(); ++i)
        sum += importance[i % kCols] * std::pow(weights[i] - decoded[i], 2);
      return sum;
    };
    EXPECT_LT(weighted_error(importance), 0.5 * weighted_error({})) << name;
  }
}

TEST(Encode, ThreadsDoNotChangeTheResult) {
  const Floats weights = gaussian(333 * kCols, 7);
  for (const Codec& codec : every_codec()) {
    set_thread_count(1);
    const Floats alone = round_trip(codec, weights, true);
    set_thread_count(3);
    ASSERT_EQ(round_trip(codec, weights, true), alone) << codec.name;
  }
}

TEST(RoundInputs, GivesEachTokenItsOwnScale) {
  Floats inputs = gaussian(2 * kCols, 8);
  for (float& x : std::span(inputs).first(kCols)) x *= 1000;
  Floats rounded = inputs;
  decode(encode(input_codec(InputKind::Fp8PerToken), rounded, kCols), rounded);
  for (std::int64_t i = 0; i < std::ssize(inputs); ++i) {
    const float scale =
        largest_magnitude(std::span(inputs).subspan(i / kCols * kCols, kCols)) / 448;
    ASSERT_FLOAT_EQ(rounded[i], from_e4m3(to_e4m3(inputs[i] / scale)) * scale);
  }
}

}  // namespace
}  // namespace bitwright
