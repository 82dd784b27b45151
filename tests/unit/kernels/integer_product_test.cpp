#include "kernels/integer_product.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>

#include "support/random_values.h"
#include "support/typed_values.h"

namespace bitwright::kernels {
namespace {

constexpr std::int64_t kMargin = 3;  // columns beside the output, which must stay as they are
constexpr std::array kWidths{Integers::Of16Bits, Integers::Of8Bits};

struct Operand {
  std::int64_t count;
  std::int64_t depth;
  bool transposed;
  TypedValues values;

  [[nodiscard]] Lines lines() {
    return {values.view(), count, transposed ? 1 : depth, transposed ? count : 1};
  }

  [[nodiscard]] double at(std::int64_t line, std::int64_t k) const {
    return values[transposed ? k * count + line : line * depth + k];
  }
};

double dot(const Operand& a, std::int64_t i, const Operand& b, std::int64_t j) {
  double sum = 0;
  for (std::int64_t k = 0; k < a.depth; ++k) sum += a.at(i, k) * b.at(j, k);
  return sum;
}

void multiply(Operand& a, Operand& b, const ProductOutput& out, Integers integers) {
  const PackedLines right = pack_lines(b.lines(), b.depth, integers, Side::Right);
  integer_product(pack_lines(a.lines(), a.depth, integers, Side::Left),
                  std::array{RightSide{&right, out}});
}

// Compares with sums in double, in units of the two lines' lengths.
void expect_product(Operand a, Operand b, bool bf16, float start) {
  const std::int64_t stride = b.count + kMargin;
  for (const Integers integers : kWidths) {
    TypedValues out(std::vector(a.count * stride, start), bf16);
    multiply(a, b, {out.view(), stride, start != 0}, integers);
    const double tolerance = integers == Integers::Of8Bits ? 0.04 : 3e-4;
    for (std::int64_t i = 0; i < a.count; ++i) {
      for (std::int64_t j = 0; j < b.count; ++j) {
        const double exact = start + dot(a, i, b, j);
        ASSERT_NEAR(out[i * stride + j], exact,
                    tolerance * std::sqrt(dot(a, i, a, i) * dot(b, j, b, j)) +
                        (bf16 ? 0x1p-8 : 1e-6) * std::abs(exact));
      }
      for (std::int64_t j = b.count; j < stride; ++j) ASSERT_EQ(out[i * stride + j], start);
    }
  }
}

class IntegerProduct : public testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Targets, IntegerProduct,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

TEST_P(IntegerProduct, MatchesSumsInDoubleAtAnyShapeLayoutAndType) {
  constexpr std::array kDepths{1, 8, 63, 66, 256, 264, 515};
  for (std::uint64_t seed = 0; seed < 56; ++seed) {
    SCOPED_TRACE(seed);
    const auto draw = [&](std::uint64_t which, std::uint64_t count) {
      return static_cast<std::int64_t>(keyed_bits({seed, which}) % count);
    };
    const std::int64_t depth = kDepths[seed % kDepths.size()];
    const auto side = [&](std::uint64_t which) {
      const std::int64_t count = 1 + draw(which, seed % 4 == which ? 150 : 40);
      return Operand{
          count, depth, draw(2 + which, 2) == 1,
          TypedValues(gaussian(count * depth, 2 * seed + which), draw(6 + which, 2) == 1)};
    };
    expect_product(side(0), side(1), draw(4, 2) == 1, static_cast<float>(draw(5, 2)));
  }
}

TEST_P(IntegerProduct, NeitherOverflowsNorLosesTinyValues) {
  constexpr std::int64_t kDepth = 512;
  // Each line meets itself: equal values, a lone one, zeros, and runs of equal ones.
  std::vector<float> lines(40 * kDepth);
  std::fill_n(lines.begin(), kDepth, -1);
  lines[kDepth + 7] = 1;
  for (std::int64_t line = 3; line < 40; ++line)
    std::fill_n(lines.begin() + line * kDepth, 2 * (line - 2), line % 2 == 0 ? 1 : -1);
  for (const float size : {1.0F, 1e25F, 1e-25F}) {
    std::vector<float> values = lines;
    for (float& value : values) value *= size;
    expect_product({40, kDepth, false, TypedValues(values, true)},
                   {40, kDepth, false, TypedValues(lines, true)}, false, 0);
  }
}

TEST_P(IntegerProduct, PassesOnWhatIsNotFinite) {
  for (const Integers integers : kWidths) {
    for (const float bad : {INFINITY, -INFINITY, NAN}) {
      Operand a{2, 2, false, TypedValues({1, bad, 1, 1}, true)};
      Operand b{1, 2, false, TypedValues({1, 1}, true)};
      std::array<float, 2> out{};
      multiply(a, b, {{out.data()}, 1}, integers);
      EXPECT_FALSE(std::isfinite(out[0]));
      EXPECT_NEAR(out[1], 2, 1e-3);
    }
  }
}

}  // namespace
}  // namespace bitwright::kernels
