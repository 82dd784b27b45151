#include "codec/stretch.h"

#include <gtest/gtest.h>

#include <numeric>

#include "codec/encode.h"
#include "codec/ggml_codebooks.h"
#include "support/every_codec.h"
#include "support/random_values.h"

namespace bitwright {
namespace {

constexpr std::int64_t kRows = 6;
constexpr std::int64_t kCols = 512;

std::vector<float> decoded(const Quantized& quantized) {
  std::vector<float> weights(kRows * kCols);
  decode(quantized, weights);
  return weights;
}

// Calls `body` with rounded weights in each codec that has cells, and random factors for them.
void for_each_sample(const auto& body) {
  std::vector<Codec> codecs = every_codec();
  std::ranges::copy(ggml_codebook_codecs(), std::back_inserter(codecs));
  std::erase_if(codecs, [](const Codec& codec) { return cell_width(codec, kCols) == 0; });
  ASSERT_GT(codecs.size(), 30);
  for (const Codec& codec : codecs) {
    SCOPED_TRACE(codec.name);
    std::vector<Stretch> factors(kRows * kCols / cell_width(codec, kCols));
    const std::vector<float> moves = gaussian(2 * std::ssize(factors), 2, 0.2);
    for (std::size_t i = 0; i < factors.size(); ++i)
      factors[i] = {1 + moves[2 * i], 1 + moves[2 * i + 1]};
    body(encode(codec, gaussian(kRows * kCols, 1, 0.5), kCols, {.search = true}), factors);
  }
}

TEST(Stretch, TheGradientPredictsTheChangeOfALinearLoss) {
  const std::vector<float> slope = gaussian(kRows * kCols, 3);
  const auto loss = [&](const Quantized& quantized) {
    return std::inner_product(slope.begin(), slope.end(), decoded(quantized).begin(), 0.0);
  };
  for_each_sample([&](Quantized quantized, const std::vector<Stretch>& factors) {
    const std::vector<Stretch> gradient = stretch_gradient(quantized, slope);
    double expected = loss(quantized);
    double squares = 0;
    for (std::size_t i = 0; i < factors.size(); ++i) {
      const auto [at_scale, at_offset] = gradient[i];
      expected += at_scale * (factors[i].scale - 1) + at_offset * (factors[i].offset - 1);
      squares += at_scale * at_scale + at_offset * at_offset;
    }
    stretch_cells(quantized, factors);
    EXPECT_NEAR(loss(quantized), expected, 0.008 * std::sqrt(squares));  // bfloat16's rounding
  });
}

TEST(Stretch, LeavesWhatTheFormatCanStore) {
  for_each_sample([](Quantized quantized, const std::vector<Stretch>& factors) {
    stretch_cells(quantized, factors);
    const Codec& codec = quantized.codec;
    if (find_ggml_codec(codec.name) != nullptr) {
      std::vector<std::byte> blocks(ggml_type(codec).bytes(kRows * kCols));
      pack_ggml(quantized, blocks);
      std::vector<float> unpacked(kRows * kCols);
      decode_ggml(ggml_type(codec), blocks, unpacked);
      EXPECT_TRUE(unpacked == decoded(quantized));
      return;
    }
    for (std::size_t i = 0; i < quantized.scales.size(); ++i) {
      const float scale = quantized.scales[i];
      const float offset = quantized.offsets[i];
      ASSERT_EQ(scale, round_to(codec.scale_type, scale));
      ASSERT_EQ(offset, codec.offset == OffsetKind::ZeroPoint ? scale * std::round(offset / scale)
                                                              : round_to(codec.scale_type, offset));
    }
  });
}

TEST(Stretch, SparesGridsThatAreFinerThanTheirFloats) {
  EXPECT_EQ(cell_width(mlx_affine_codec(6, 64, FloatType::BF16), kCols), 0);
  EXPECT_EQ(cell_width(mlx_affine_codec(6, 64, FloatType::F16), kCols), 64);
}

}  // namespace
}  // namespace bitwright
