#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/float_types.h"
#include "kernels/grid_search.h"
#include "kernels/softmax.h"
#include "kernels/sweep.h"
#include "support/random_values.h"

// Each kernel, on each SIMD target, against a scalar twin that handles one row in double precision.
namespace bitwright::kernels {
namespace {

using testing::FloatNear;
using testing::Pointwise;
using Floats = std::vector<float>;

constexpr std::array<float, 16> kUneven{-127, -104, -83, -65, -49, -35, -22, -10,
                                        1,    13,   25,  38,  53,  69,  89,  113};
constexpr std::int64_t kCols = 43;  // two groups and a short one
constexpr std::int64_t kGroup = 16;
constexpr std::int64_t kGrids = 3 * kTileRows;

const std::array kAllLevels{
    Levels{.low = 0, .high = 3}, Levels{.low = -8, .high = 7}, Levels{.low = -127, .high = 127},
    Levels{.kind = Levels::Kind::Table, .low = -127, .high = 113, .table = kUneven},
    Levels{.kind = Levels::Kind::E4m3, .low = -448, .high = 448}};

double nearest_level(const Levels& levels, double x) {
  if (levels.kind == Levels::Kind::E4m3) return from_e4m3(to_e4m3(static_cast<float>(x)));
  if (levels.kind == Levels::Kind::Integer)
    return std::clamp<double>(std::rint(x), levels.low, levels.high);
  return *std::ranges::min_element(levels.table, {},
                                   [&](float level) { return std::abs(level - x); });
}

std::int64_t grid_of(std::int64_t i) { return i / kTileRows / kGroup * kTileRows + i % kTileRows; }

struct Case {
  explicit Case(const Levels& levels) : levels(levels) {
    for (float& h : importance) h = 0.1F + h * h;
    span_grids(problem(), freedom(), scales, offsets);
  }

  [[nodiscard]] GridProblem problem() const { return {levels, weights, importance, kGroup}; }
  [[nodiscard]] GridFreedom freedom() const { return {.offset = levels.low == 0}; }
  [[nodiscard]] TileGrids grids() const { return {levels, kGroup, scales, offsets}; }

  [[nodiscard]] double error(std::int64_t grid, double scale, double offset) const {
    double sum = 0;
    for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
      if (grid_of(i) != grid) continue;
      const double w = weights[i] - offset;
      sum += importance[i / kTileRows] * std::pow(w - scale * nearest_level(levels, w / scale), 2);
    }
    return sum;
  }

  [[nodiscard]] double total_error() const {
    double sum = 0;
    for (std::int64_t grid = 0; grid < kGrids; ++grid)
      sum += error(grid, scales[grid], offsets[grid]);
    return sum;
  }

  Levels levels;
  Floats weights = gaussian(kCols * kTileRows, 1);
  Floats importance = gaussian(kCols, 2);
  Floats scales = Floats(kGrids);
  Floats offsets = Floats(kGrids);
};

class Kernels : public testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(EveryTarget, Kernels,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

TEST_P(Kernels, TilesAreTransposedRows) {
  const Floats matrix = gaussian(kTileRows * kCols, 3);
  Floats tile(matrix.size());
  Floats back(matrix.size());
  std::array<const float*, kTileRows> from{};
  std::array<float*, kTileRows> to{};
  for (int r = 0; r < kTileRows; ++r) {
    from[r] = &matrix[r * kCols];
    to[r] = &back[r * kCols];
  }
  gather_tile(from, tile);
  for (std::size_t i = 0; i < tile.size(); ++i)
    ASSERT_EQ(tile[i], from[i % kTileRows][i / kTileRows]);
  scatter_tile(tile, to);
  EXPECT_EQ(back, matrix);
}

TEST_P(Kernels, PlainRoundingTakesTheNearestLevelAndItsCode) {
  for (const Levels& levels : kAllLevels) {
    const Case c(levels);
    Floats rounded(c.weights.size());
    round_plainly(c.grids(), c.weights, rounded);
    std::vector<std::uint8_t> codes(rounded.size() - 3);
    encode_levels(levels, std::span(rounded).first(codes.size()), codes);
    for (std::int64_t i = 0; i < std::ssize(codes); ++i) {
      const double x = (c.weights[i] - c.offsets[grid_of(i)]) / c.scales[grid_of(i)];
      ASSERT_EQ(rounded[i], nearest_level(levels, x));
      ASSERT_LE(x, levels.high * 1.0001);
      ASSERT_GE(x, levels.low * 1.0001 - 1e-4);
      const float level = levels.kind == Levels::Kind::Table  ? levels.table[codes[i]]
                          : levels.kind == Levels::Kind::E4m3 ? from_e4m3(codes[i])
                                                              : levels.low + codes[i];
      ASSERT_EQ(level, rounded[i]);
    }
  }
}

TEST_P(Kernels, SearchNeverLosesToTheSpanAndNearsAnExhaustiveScan) {
  for (const Levels& levels : std::span(kAllLevels).first(4)) {
    const Case spanned(levels);
    Case searched(levels);
    search_grids(searched.problem(), searched.freedom(), searched.scales, searched.offsets);
    double scanned = 0;
    for (std::int64_t grid = 0; grid < kGrids; ++grid) {
      const double scale = spanned.scales[grid];
      const double offset = spanned.offsets[grid];
      double least = spanned.error(grid, scale, offset);
      ASSERT_LE(searched.error(grid, searched.scales[grid], searched.offsets[grid]), least * 1.001);
      const double step = 1 / std::min<double>(levels.high, 200) / (levels.table.empty() ? 40 : 2);
      for (int k = -40; k <= 40; ++k)
        least = std::min(least, spanned.error(grid, scale * (1 + k * step), offset));
      scanned += least;
    }
    EXPECT_LT(searched.total_error(), scanned * 1.08) << levels.high;
    EXPECT_LT(searched.total_error(), spanned.total_error() * 0.9) << levels.high;
  }
}

TEST_P(Kernels, ChoosesThePairWithTheLeastError) {
  for (const Levels& levels : kAllLevels) {
    Case c(levels);
    Floats scales;
    Floats offsets;
    for (const float k : {0.0F, -0.07F, 0.05F}) {
      for (const float scale : c.scales) scales.push_back(scale * (1 + k));
      for (const float offset : c.offsets) offsets.push_back(offset + k);
    }
    Floats errors(kGrids);
    choose_grids(c.problem(), {.scales = scales, .offsets = offsets}, c.scales, c.offsets, errors);
    for (std::int64_t grid = 0; grid < kGrids; ++grid) {
      double least = INFINITY;
      for (int pair = 0; pair < 9; ++pair) {
        least = std::min(least, c.error(grid, scales[pair / 3 * kGrids + grid],
                                        offsets[pair % 3 * kGrids + grid]));
      }
      ASSERT_NEAR(errors[grid], least, least * 1e-3);
      ASSERT_NEAR(c.error(grid, c.scales[grid], c.offsets[grid]), least, least * 1e-3);
    }
  }
}

TEST_P(Kernels, SweepEqualsItsScalarTwin) {
  const Floats feedback = gaussian(kCols * kCols, 4, 0.1);
  std::vector<std::int32_t> order(kCols);
  for (int j = 0; j < kCols; ++j) order[j] = j * 7 % kCols;
  for (const Levels& levels : kAllLevels) {
    const Case c(levels);
    Floats rounded(c.weights.size());
    Floats scratch(c.weights.size());
    round_with_feedback(c.grids(), c.weights, order, feedback.data(), rounded, scratch);
    for (int row = 0; row < kTileRows; ++row) {
      std::vector<double> errors;
      for (int j = 0; j < kCols; ++j) {
        const std::int64_t i = order[j] * kTileRows + row;
        const double w = c.weights[i] - c.offsets[grid_of(i)];
        const double aim =
            std::inner_product(errors.begin(), errors.end(), &feedback[j * kCols], w);
        const double level = nearest_level(levels, aim / c.scales[grid_of(i)]);
        ASSERT_EQ(rounded[i], level) << "row " << row << ", step " << j;
        errors.push_back(w - level * c.scales[grid_of(i)]);
      }
    }
  }
}

TEST_P(Kernels, DescentEqualsItsScalarTwin) {
  Floats hessian(kGroup * kGroup, 0.4F);
  for (int j = 0; j < kGroup; ++j) hessian[j * kGroup + j] = 1;
  const Case c(kAllLevels[1]);
  const Floats start = gaussian(kGroup * kTileRows, 5, 0.3);
  Floats pull = start;
  Floats levels(pull.size(), 1);
  descend_levels(c.grids(), {hessian.data(), kGroup, kGroup, kGroup}, pull, levels);
  for (int row = 0; row < kTileRows; ++row) {
    double moved = 0;
    for (int j = 0; j < kGroup; ++j) {
      const double level =
          nearest_level(c.levels, 1 + (start[j * kTileRows + row] - 0.4 * moved) / c.scales[row]);
      ASSERT_EQ(levels[j * kTileRows + row], level);
      moved += (level - 1) * c.scales[row];
    }
  }
}

std::vector<double> twin_softmax(const Floats& x, double scale) {
  std::vector<double> p;
  for (const float value : x) p.push_back(std::exp(value * scale));
  const double total = std::reduce(p.begin(), p.end());
  for (double& value : p) value /= total;
  return p;
}

TEST_P(Kernels, SoftmaxAndComparisonEqualTheirScalarTwins) {
  for (const std::int64_t size : {1, 5, 16, 3001}) {
    const Floats a = gaussian(size, 6, 3);
    Floats b = gaussian(size, 7, 0.3);
    std::ranges::transform(a, b, b.begin(), std::plus());
    const std::vector<double> p = twin_softmax(a, 1);
    const std::vector<double> q = twin_softmax(b, 1);
    double kl = 0;
    double overlap = 0;
    for (std::int64_t i = 0; i < size; ++i) {
      kl += p[i] * std::log(p[i] / q[i]);
      overlap += std::min(p[i], q[i]);
    }
    const Comparison result = compare_logits(a, b);
    EXPECT_NEAR(result.kl, kl, 2e-6);
    EXPECT_NEAR(result.overlap, overlap, 2e-6);
    EXPECT_NEAR(result.log_sum_q, b[0] - std::log(q[0]), 1e-5);
    EXPECT_EQ(result.same_top,
              std::ranges::max_element(a) - a.begin() == std::ranges::max_element(b) - b.begin());

    Floats shares = a;
    const std::vector<double> expected = twin_softmax(a, 0.5);
    EXPECT_NEAR(softmax(shares, 0.5F), 0.5 * a[0] - std::log(expected[0]), 1e-5);
    EXPECT_THAT(shares, Pointwise(FloatNear(1e-6F), Floats(expected.begin(), expected.end())));
  }
}

}  // namespace
}  // namespace bitwright::kernels
