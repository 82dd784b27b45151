#include "source/maps.h"

#include <gmock/gmock.h>

#include "base/random.h"
#include "source/streams.h"

namespace bitwright {
namespace {

TEST(RowMap, RunsCoverEachRowOnceAndAreAsLongAsTheyCanBe) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const auto draw = [&](std::uint64_t index, std::uint64_t limit) {
      return static_cast<std::int64_t>(keyed_bits({seed, index}) % limit);
    };
    const std::int64_t run = 1 + draw(0, 5);
    const std::int64_t stride = run + draw(1, 3);
    const RowMap map = RowMap::strided(40, 3, run, stride).shifted(7);
    std::int64_t next = draw(2, 20);
    const std::int64_t end = next + draw(3, 21);
    std::int64_t stored_end = -1;
    map.for_each_run(next, end - next,
                     [&](std::int64_t row, std::int64_t stored, std::int64_t rows) {
                       EXPECT_EQ(row, next);
                       EXPECT_NE(stored, stored_end);
                       for (; next < row + rows; ++next)
                         EXPECT_EQ(stored + next - row, 10 + next / run * stride + next % run);
                       stored_end = stored + rows;
                     });
    EXPECT_EQ(next, end);
  }
}

TEST(ValueMap, ReadsBackWhatItStored) {
  for (const auto& [map, stored] : {std::pair{ValueMap{}, 0.5F},
                                    {{.centre = 1}, -0.5F},
                                    {{.scale = 3}, 1.5F},
                                    {{.rate = true}, -1.6487213F}}) {
    std::vector values{0.5F};
    map.to_stored(values);
    EXPECT_FLOAT_EQ(values[0], stored);
    map.from_stored(values);
    EXPECT_FLOAT_EQ(values[0], 0.5F);
  }
}

// The rows are those that transformers looks up.
TEST(NgramMemory, HashesNoFurtherBackThanTheEndOfAText) {
  const NgramMemory memory{.end_of_text = 2,
                           .multipliers = {4295158889763781, 17440218147737327, 1270917961434445},
                           .sizes = {1009, 1013, 1019, 1021},
                           .offsets = {0, 1009, 2022, 3041}};
  EXPECT_THAT(memory.rows_of(std::vector<std::int64_t>{5, 7, 2, 9, 11}),
              testing::ElementsAre(915, 1404, 2417, 3340, 57, 1648, 2151, 3705, 447, 1050, 2790,
                                   3995, 925, 1645, 2914, 4047, 377, 1059, 2814, 3209));
}

}  // namespace
}  // namespace bitwright
