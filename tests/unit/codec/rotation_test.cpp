#include "codec/rotation.h"

#include <gmock/gmock.h>

#include <bit>

#include "kernels/rows.h"
#include "support/random_values.h"

namespace bitwright {
namespace {

using testing::FloatNear;
using testing::Pointwise;

TEST(Rotation, IsSylvestersMatrixAfterTheSignsAndIsUndone) {
  for (const std::uint64_t block : {16U, 64U, 1024U}) {
    const auto cols = static_cast<std::int64_t>(3 * block);
    const Rotation rotation = make_rotation(static_cast<std::int64_t>(block), cols + 5);
    const std::vector<float> rows = gaussian(2 * cols, block);
    std::vector<float> expected(rows.size());
    for (std::uint64_t i = 0; i < rows.size(); ++i) {
      for (std::uint64_t j = i / block * block; j < (i / block + 1) * block; ++j) {
        const float entry = std::popcount(i & j & (block - 1)) % 2 == 0 ? 1 : -1;
        expected[i] +=
            entry * rotation.signs[j % cols] * rows[j] / std::sqrt(static_cast<float>(block));
      }
    }
    std::vector<float> found = rows;
    rotate(rotation, found, cols);
    EXPECT_THAT(found, Pointwise(FloatNear(1e-4), expected)) << block;
    unrotate(rotation, found, cols);
    EXPECT_THAT(found, Pointwise(FloatNear(1e-5), rows)) << block;
  }
}

TEST(RoundedBlocks, TakeStepsOfTheirOwnPeakOver127) {
  for (const std::int64_t block : {32, 256}) {
    std::vector<float> x = gaussian(3 * block, 1);
    x[5] = -400;
    std::fill_n(&x[2 * block], block, 0);
    std::vector<float> found(x.size(), 1);
    kernels::round_blocks(std::ssize(x), block, {x.data()}, {found.data()});
    for (std::int64_t i = 0; i < std::ssize(x); ++i) {
      double peak = 1e-20;
      for (const float value : std::span(x).subspan(i / block * block, block))
        peak = std::max<double>(peak, std::abs(value));
      EXPECT_NEAR(found[i], std::round(x[i] / peak * 127) * peak / 127, 1e-6 * peak) << i;
    }
  }
}

}  // namespace
}  // namespace bitwright
