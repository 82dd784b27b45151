#include "plan/quality.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "base/random.h"
#include "plan/budget.h"

namespace bitwright {
namespace {

using testing::ElementsAre;

CostTable random_table(std::uint64_t seed) {
  CostTable table;
  for (std::uint64_t index = 0; index < 5; ++index) {
    CostUnit& unit = table.units.emplace_back();
    const auto size = static_cast<std::int64_t>(1 + keyed_bits({seed, index}) % 30);
    for (const int bits : {2, 4, 8}) {
      const double cost = (1 + keyed_uniform({seed, index, 1U * bits})) / (bits * bits);
      unit.options.push_back({.bits = bits, .bytes = size * bits, .cost = cost});
    }
  }
  return table;
}

TEST(SmallestWithin, IsTheSmallestOfAllChoicesThatCostLittleEnough) {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    const CostTable table = random_table(seed);
    const double limit = 0.2 + 1.5 * keyed_uniform({seed});
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    for (std::size_t code = 0; code < 243; ++code) {
      const Choice choice{code % 3, code / 3 % 3, code / 9 % 3, code / 27 % 3, code / 81};
      if (total_cost(table, choice) <= limit) least = std::min(least, unit_bytes(table, choice));
    }
    const Choice found = smallest_within(table, limit, Solver::Exact);
    EXPECT_LE(total_cost(table, found), limit);
    EXPECT_EQ(unit_bytes(table, found), least) << seed;
  }
}

TEST(SmallestWithin, GivesTheBestChoiceIfNoneIsGoodEnough) {
  EXPECT_THAT(smallest_within(random_table(1), 1e-9, Solver::Exact), ElementsAre(2, 2, 2, 2, 2));
}

TEST(Greedy, TakesTheBestGainForItsWeightAndNeverPassesTheCapacity) {
  const std::vector<Slot> slots{{{0, 10}, {10, 0}}, {{0, 9}, {6, 0}}, {{0, 2}, {4, 0}}};
  EXPECT_THAT(solve_greedy(slots, 5), ElementsAre(0, 0, 1));
  EXPECT_THAT(solve_greedy(slots, 10), ElementsAre(0, 1, 1));
  EXPECT_THAT(solve_greedy(slots, 16), ElementsAre(1, 1, 0));
}

TEST(Greedy, StepsOverAnItemThatGainsLittle) {
  const std::vector<Slot> slots{{{0, 10}, {1, 9.9}, {2, 0}}, {{0, 3}, {2, 0}}};
  EXPECT_THAT(solve_greedy(slots, 2), ElementsAre(2, 0));
}

// The truth is off from the prediction by a factor, a slight curve and 3% of noise.
TEST(QualitySearch, EndsNearTheTargetWithinThreeRoundings) {
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    const bool by_kl = seed % 2 == 0;
    const Quality quality{by_kl ? Quality::Measure::Kl : Quality::Measure::Ear,
                          by_kl ? 0.03 : 0.95};
    const double factor = std::exp(2 * keyed_uniform({seed, 1}) - 1);
    const double power = 0.93 + 0.14 * keyed_uniform({seed, 2});
    std::vector<Attempt> attempts;
    double best = 0;
    while (const std::optional<double> aim = next_aim(quality, attempts)) {
      const double noise = 0.97 + 0.06 * keyed_uniform({seed, 3, attempts.size()});
      const double kl = 0.03 * factor * std::pow(*aim / 0.03, power) * noise;
      const double figure = by_kl ? kl : 1 - std::sqrt(kl / 5);
      attempts.push_back({.predicted_kl = *aim, .measured = figure});
      if (quality.is_met_by(figure)) best = std::max(best, quality.loss(figure));
    }
    EXPECT_LE(attempts.size(), kMaxRoundings);
    EXPECT_GT(best / quality.loss(quality.bound), 0.7) << seed;
  }
}

TEST(QualitySearch, TriesOnlySizesBetweenAFailureAndASuccess) {
  const Quality quality{.measure = Quality::Measure::Ear, .bound = 0.95};
  const std::vector<Attempt> attempts{{.bytes = 100, .measured = 0.9},
                                      {.bytes = 200, .measured = 0.99}};
  EXPECT_TRUE(is_worth_trying(quality, attempts, 150));
  EXPECT_FALSE(is_worth_trying(quality, attempts, 100));
  EXPECT_FALSE(is_worth_trying(quality, attempts, 200));
}

}  // namespace
}  // namespace bitwright
