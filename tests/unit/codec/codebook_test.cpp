#include "kernels/codebook.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "codec/encode.h"
#include "codec/ggml.h"
#include "codec/ggml_codebooks.h"
#include "support/random_values.h"
#include "support/refusal.h"

namespace bitwright {
namespace {

using Floats = std::vector<float>;
using kernels::kOctet;
using kernels::kTileRows;

constexpr std::int64_t kCols = 256;

Floats round_trip(const Codec& codec, const Floats& weights, bool search) {
  Floats decoded(weights.size());
  decode(encode(codec, weights, kCols, {.search = search}), decoded);
  return decoded;
}

double distance(const Floats& a, const Floats& b, const Floats& importance) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i)
    sum += importance[i % importance.size()] * std::pow(a[i] - b[i], 2);
  return sum;
}

Floats row_of(const Floats& tile, std::int64_t lane) {
  Floats row;
  for (std::size_t i = lane; i < tile.size(); i += kTileRows) row.push_back(tile[i]);
  return row;
}

double least_shifted_distance(const kernels::Codebook& book, const Floats& octet,
                              const Floats& metric) {
  double least = INFINITY;
  for (auto word = book.words.begin(); word != book.words.end(); word += kOctet) {
    for (const float shift : {-0.125F, 0.125F}) {
      Floats levels(word, word + kOctet);
      for (float& level : levels) level += shift;
      least = std::min(least, distance(octet, levels, metric));
    }
  }
  return least;
}

// By trying every word in every place, with free signs.
double least_distance(const kernels::Codebook& book, const Floats& octet, const Floats& metric) {
  if (book.digits.front() < 0) return least_shifted_distance(book, octet, metric);
  double total = 0;
  for (int first = 0; first < kOctet; first += book.width) {
    double least = INFINITY;
    for (std::size_t word = 0; word < book.words.size(); word += book.width) {
      double sum = 0;
      for (int j = 0; j < book.width; ++j)
        sum += metric[first + j] * std::pow(std::abs(octet[first + j]) - book.words[word + j], 2);
      least = std::min(least, sum);
    }
    total += least;
  }
  return total;
}

TEST(Codebooks, FindTheNearestWordAndKeepSignsEven) {
  const Floats metric{1, 0.3F, 2, 1, 5, 0.1F, 1, 1.5F};
  const Floats zeros(kOctet * kTileRows, 0);
  const auto minus_signs = [](const Floats& row) {
    return std::ranges::count_if(row, [](float value) { return value < 0; });
  };
  for (const Codec& codec : ggml_codebook_codecs()) {
    const kernels::Codebook& book = *codec.codebook;
    for (int seed = 0; seed < 20; ++seed) {
      const Floats tile = gaussian(zeros.size(), seed, book.strength);
      Floats scales(kTileRows);
      Floats levels(tile.size());
      const kernels::MatrixView none{.data = zeros.data(), .rows = kOctet, .cols = kOctet};
      round_to_words(book, {.weights = tile, .pull = zeros, .feedback = none, .pivots = metric},
                     Floats(kTileRows, 1), scales, levels);
      for (std::int64_t lane = 0; lane < kTileRows; ++lane) {
        const Floats octet = row_of(tile, lane);
        const Floats found = row_of(levels, lane);
        if (book.spelling == kernels::Spelling::EvenSigns && minus_signs(octet) % 2 != 0) {
          ASSERT_EQ(minus_signs(found) % 2, 0) << codec.name;
          continue;
        }
        const double least = least_distance(book, octet, metric);
        ASSERT_NEAR(distance(octet, found, metric), least, 1e-3 * least) << codec.name;
      }
    }
  }
}

TEST(Codebooks, ErrorFallsWithBytesAndWithSearch) {
  const Floats weights = gaussian(50 * kCols, 1, 0.02);
  double smaller_type = 0.23 * distance(weights, Floats(weights.size()), {1});
  for (const Codec& codec : ggml_codebook_codecs()) {
    const double error = distance(weights, round_trip(codec, weights, true), {1});
    EXPECT_LT(error, distance(weights, round_trip(codec, weights, false), {1})) << codec.name;
    EXPECT_LT(error, std::exchange(smaller_type, error)) << codec.name;
  }
}

TEST(Codebooks, AwkwardRowsStayNearOrAreRefusedByName) {
  Floats lone(kCols);  // the smallest codebook has no word with one loud level alone
  lone[77] = -3;
  for (const Codec& codec : ggml_codebook_codecs()) {
    for (const Floats& row :
         {Floats(kCols, 0), Floats(kCols, 1e-42F), Floats(kCols, -0.37F), lone}) {
      EXPECT_LE(distance(row, round_trip(codec, row, true), {1}),
                0.75 * distance(row, Floats(kCols), {1}) + 1e-20)
          << codec.name << ", from " << row[0];
    }
    EXPECT_THAT(refusal([&] { round_trip(codec, gaussian(kCols, 2, 1e9), true); }),
                testing::HasSubstr(codec.name));
  }
}

TEST(Codebooks, ThreadsDoNotChangeTheResult) {
  const Floats weights = gaussian(333 * kCols, 3);
  for (const Codec& codec : ggml_codebook_codecs()) {
    set_thread_count(1);
    const Floats alone = round_trip(codec, weights, true);
    set_thread_count(3);
    ASSERT_EQ(round_trip(codec, weights, true), alone) << codec.name;
  }
}

TEST(Codebooks, WillNotPackWhatTheFileCannotHold) {
  const Codec& codec = *find_ggml_codec("IQ2_XXS");
  const Quantized good = encode(codec, gaussian(kCols, 4), kCols);
  std::vector<std::byte> bytes(ggml_type(codec).block_bytes);
  EXPECT_NO_THROW(pack_ggml(good, bytes));
  std::vector bad(3, good);
  bad[0].scales[0] = 2 * good.block_scales[0];
  bad[1].codes[0] = 5 - good.codes[0];           // one sign turned
  std::fill_n(bad[2].codes.begin(), kOctet, 5);  // no word is all at the top
  for (const Quantized& one : bad) EXPECT_THROW(pack_ggml(one, bytes), std::runtime_error);
}

}  // namespace
}  // namespace bitwright
