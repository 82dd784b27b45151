#include "codec/ggml.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/random.h"
#include "codec/encode.h"
#include "codec/ggml_layout.h"

namespace bitwright {
namespace {

using Bytes = std::vector<std::byte>;

constexpr std::int64_t kRows = 19;  // more than one tile of blocks, and not a whole number
constexpr std::int64_t kCols = 512;

float draw(std::uint64_t stream, std::uint64_t index, int low, int high) {
  return static_cast<float>(low + static_cast<int>(keyed_bits({stream, index}) % (high - low + 1)));
}

// Any codes, steps and scales that the codec's description allows.
Quantized random_quantized(const Codec& codec) {
  Quantized out{.codec = codec, .rows = kRows, .cols = kCols};
  const bool table = codec.levels.kind == Levels::Kind::Table;
  const int top = table ? 15 : static_cast<int>(codec.levels.high - codec.levels.low);
  for (std::int64_t i = 0; i < kRows * kCols; ++i) {
    out.codes.push_back(static_cast<std::uint8_t>(draw(0, i, 0, top)));
  }
  const bool nested = codec.scale == ScaleKind::Nested;
  for (std::int64_t block = 0; block < kRows * kCols / codec.block; ++block) {
    const float scale = codec.is_mxfp4()
                            ? std::exp2(draw(1, block, -20, 9))
                            : draw(1, block, codec.negative_scales ? -9 : 0, 9) * 0x1.4p-9F;
    const float offset = codec.offset == OffsetKind::None ? 0 : draw(2, block, -9, 9) * 0x1.8p-7F;
    for (int group = 0; group < codec.block / codec.group; ++group) {
      const std::size_t at = out.scales.size();
      out.scales.push_back(scale * (nested ? draw(3, at, codec.step_low, codec.step_high) : 1));
      if (codec.scale == ScaleKind::BareE4m3) out.scales[at] = from_e4m3(draw(3, at, 0, 126));
      out.offsets.push_back(offset * (nested ? -draw(4, at, 0, codec.step_high) : 1));
    }
    if (!nested) continue;
    out.block_scales.push_back(scale);
    out.block_offsets.push_back(offset);
  }
  return out;
}

Bytes packed(const Quantized& quantized) {
  Bytes bytes(ggml_type(quantized.codec).bytes(quantized.rows * quantized.cols), std::byte{0xFF});
  pack_ggml(quantized, bytes);
  return bytes;
}

void expect_round_trip(const Quantized& quantized) {
  std::vector<float> expected(quantized.rows * quantized.cols);
  std::vector<float> actual(expected.size());
  decode(quantized, expected);
  decode_ggml(ggml_type(quantized.codec), packed(quantized), actual);
  EXPECT_TRUE(actual == expected) << quantized.codec.name;
}

TEST(GgmlLayouts, UseEveryBitOfABlockOnce) {
  for (const GgmlLayout& layout : ggml_layouts()) {
    const int size = ggml_type(layout.codec).block_bytes;
    std::vector<int> uses(std::size_t{8} * size);
    const int groups = layout.codec.block / layout.codec.group;
    for (int bit = 0; bit < (layout.codec.has_byte_scales() ? 8 * groups : 16); ++bit) {
      ++uses.at(8 * layout.scale_at + bit);
      if (layout.codec.offset != OffsetKind::None) ++uses.at(8 * layout.offset_at + bit);
    }
    for (const auto& fields : {layout.codes, layout.steps}) {
      for (const BitField& field : fields) {
        Bytes bytes(size);
        pack_field(field, {256, size}, std::vector<std::uint8_t>(256, 0xFF), bytes);
        for (int i = 0; i < 8 * size; ++i)
          uses[i] += std::to_integer<int>(bytes[i / 8] >> i % 8) & 1;
      }
    }
    EXPECT_THAT(uses, testing::Each(1)) << layout.codec.name;
  }
}

TEST(GgmlCodecs, StoreEverythingThatTheirDescriptionsAllow) {
  for (const GgmlLayout& layout : ggml_layouts()) expect_round_trip(random_quantized(layout.codec));
}

TEST(GgmlCodecs, StoreWhatTheEncoderGivesForAwkwardRows) {
  std::vector<float> weights(kRows * kCols);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const float noise = draw(5, i, -1000, 1000) / 1000;
    const std::array rows{noise,         0.0F,        -0.0F,
                          1e-20F,        0.37F,       i % 97 == 0 ? -3.0F : 0.0F,
                          2 + noise,     -2 + noise,  1e-9F * noise,
                          1e-5F * noise, 2e3F * noise};
    weights[i] = rows[i / kCols % rows.size()];
  }
  for (const Codec& codec : ggml_codecs()) {
    expect_round_trip(encode(codec, weights, kCols));
    expect_round_trip(encode(codec, weights, kCols, {.search = true}));
  }
}

TEST(GgmlCodecs, WriteTheseExactBytes) {
  Quantized block{.codec = *find_ggml_codec("Q5_1"), .rows = 1, .cols = 32};
  for (std::uint8_t code = 0; code < 32; ++code) block.codes.push_back(code);
  block.scales = {1};
  block.offsets = {-2};
  Bytes expected;
  for (const int byte : {0x00, 0x3C, 0x00, 0xC0, 0x00, 0x00, 0xFF, 0xFF}) {
    expected.push_back(static_cast<std::byte>(byte));
  }
  for (int i = 0; i < 16; ++i) expected.push_back(static_cast<std::byte>(0x11 * i));
  EXPECT_EQ(packed(block), expected);
}

TEST(GgmlCodecs, WillNotPackAGridThatTheFileCannotHold) {
  const Quantized good = random_quantized(*find_ggml_codec("Q4_K"));
  const std::size_t block = std::ranges::max_element(good.block_scales) - good.block_scales.begin();
  for (const float step : {64.0F, -1.0F, 2.5F, NAN}) {
    Quantized bad = good;
    bad.scales[8 * block] = step * bad.block_scales[block];
    EXPECT_THROW(packed(bad), std::runtime_error) << step;
  }
  for (const float scale : {0.1F, 1e6F, INFINITY}) {
    Quantized bad = random_quantized(*find_ggml_codec("Q4_0"));
    bad.scales.back() = scale;
    EXPECT_THROW(packed(bad), std::runtime_error) << scale;
  }
}

TEST(GgmlCodecs, AreFoundInAnyLetterCase) {
  EXPECT_EQ(find_ggml_codec("iq4_xs")->name, "IQ4_XS");
  EXPECT_EQ(find_ggml_codec("BF16")->name, "bf16");
  EXPECT_EQ(find_ggml_codec("Q4_K_M"), nullptr);
}

}  // namespace
}  // namespace bitwright
