#include "kernels/integer_product.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>

#include "base/float_types.h"
#include "support/random_values.h"

namespace bitwright::kernels {
namespace {

constexpr std::int64_t kMargin = 3;  // columns beside the output, which must stay as they are

struct Side {
  Side(std::int64_t count, std::int64_t depth, bool transposed, const std::vector<float>& floats)
      : lines{.count = count,
              .line_stride = transposed ? 1 : depth,
              .depth_stride = transposed ? count : 1},
        values(floats.size()) {
    std::ranges::transform(floats, values.begin(), to_bf16);
    lines.data = values.data();
  }

  [[nodiscard]] double at(std::int64_t line, std::int64_t k) const {
    return from_bf16(values[line * lines.line_stride + k * lines.depth_stride]);
  }

  Bf16Lines lines;
  std::vector<std::uint16_t> values;
};

double dot(const Side& a, std::int64_t i, const Side& b, std::int64_t j, std::int64_t depth) {
  double sum = 0;
  for (std::int64_t k = 0; k < depth; ++k) sum += a.at(i, k) * b.at(j, k);
  return sum;
}

// Compares with sums in double, in units of the two lines' lengths.
void expect_product(const Side& a, const Side& b, std::int64_t depth, bool bf16, float start) {
  const std::int64_t stride = b.lines.count + kMargin;
  std::vector<float> wide(a.lines.count * stride, start);
  std::vector<std::uint16_t> narrow(wide.size(), to_bf16(start));
  void* data = bf16 ? static_cast<void*>(narrow.data()) : wide.data();
  integer_product(a.lines, b.lines, depth, {data, stride, bf16, start != 0});
  if (bf16) std::ranges::transform(narrow, wide.begin(), from_bf16);
  for (std::int64_t i = 0; i < a.lines.count; ++i) {
    for (std::int64_t j = 0; j < b.lines.count; ++j) {
      const double exact = start + dot(a, i, b, j, depth);
      const double lengths = std::sqrt(dot(a, i, a, i, depth) * dot(b, j, b, j, depth));
      ASSERT_NEAR(wide[i * stride + j], exact,
                  2e-4 * lengths + (bf16 ? 0x1p-8 : 1e-6) * std::abs(exact));
    }
    for (std::int64_t j = b.lines.count; j < stride; ++j) ASSERT_EQ(wide[i * stride + j], start);
  }
}

class IntegerProduct : public testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Targets, IntegerProduct,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

TEST_P(IntegerProduct, MatchesSumsInDoubleAtAnyShapeAndLayout) {
  constexpr std::array kDepths{1, 8, 63, 256, 264, 515};
  for (std::uint64_t seed = 0; seed < 48; ++seed) {
    SCOPED_TRACE(seed);
    const auto draw = [&](std::uint64_t which, std::uint64_t count) {
      return static_cast<std::int64_t>(keyed_bits({seed, which}) % count);
    };
    const std::int64_t depth = kDepths[seed % kDepths.size()];
    const auto side = [&](std::uint64_t which) {
      const std::int64_t count = 1 + draw(which, seed % 4 == which ? 150 : 40);
      return Side(count, depth, draw(2 + which, 2) == 1, gaussian(count * depth, 2 * seed + which));
    };
    expect_product(side(0), side(1), depth, draw(4, 2) == 1, static_cast<float>(draw(5, 2)));
  }
}

TEST_P(IntegerProduct, NeitherOverflowsNorLosesTinyValues) {
  constexpr std::int64_t kDepth = 512;
  for (const float size : {1.0F, 1e25F, 1e-25F}) {
    std::vector<float> values(4 *
                              kDepth);  // equal values, a lone one, zeros, and two that are equal
    std::fill_n(values.begin(), kDepth, -size);
    values[kDepth + 7] = values[3 * kDepth] = values[3 * kDepth + 1] = size;
    const Side a(4, kDepth, false, values);
    for (float& value : values) value /= size;
    expect_product(a, Side(4, kDepth, false, values), kDepth, false, 0);
  }
}

TEST_P(IntegerProduct, PassesOnWhatIsNotFinite) {
  for (const float bad : {INFINITY, -INFINITY, NAN}) {
    const Side a(2, 2, false, {1, bad, 1, 1});
    const Side b(1, 2, false, {1, 1});
    std::array<float, 2> out{};
    integer_product(a.lines, b.lines, 2, {out.data(), 1});
    EXPECT_FALSE(std::isfinite(out[0]));
    EXPECT_NEAR(out[1], 2, 1e-3);
  }
}

}  // namespace
}  // namespace bitwright::kernels
