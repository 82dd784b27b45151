#include "plan/rescoring.h"

#include <gmock/gmock.h>

namespace bitwright {
namespace {

// Rescores one unit, whose options have these costs and rising sizes. Every new score is `score`.
std::vector<double> rescored(const std::vector<double>& costs, std::size_t chosen,
                             const std::function<double(double)>& score, std::vector<int>& asked) {
  CostTable table{.units = {{}}};
  std::vector<TypeOption>& options = table.units[0].options;
  for (const double cost : costs) options.push_back({.bytes = std::ssize(options), .cost = cost});
  rescore_near(table, Choice(1, chosen), [&] {
    for (int i = 0; i < std::ssize(options); ++i) {
      if (!options[i].cost) options[i].cost = score(costs[asked.emplace_back(i)]);
    }
  });
  std::vector<double> after(options.size());
  std::ranges::transform(options, after.begin(),
                         [](const auto& one) { return one.cost.value_or(-1); });
  return after;
}

TEST(Rescoring, AsksForTheNearestRivalsAndScalesTheRest) {
  std::vector<int> asked;
  const auto tripled = [](double cost) { return 3 * cost; };
  const std::vector<double> after = rescored({64, 32, 16, 50, 8, 4, 2, 1, 0}, 4, tripled, asked);
  EXPECT_THAT(asked, testing::ElementsAre(1, 2, 4, 5, 6));
  EXPECT_THAT(after, testing::Pointwise(testing::DoubleNear(1e-9),
                                        std::vector<double>{192, 96, 48, 150, 24, 12, 6, 3, 0}));
}

TEST(Rescoring, LeavesFloatsAloneAndLearnsNoFactorFromOverflow) {
  std::vector<int> asked;
  const auto overflows = [](double) { return INFINITY; };
  EXPECT_THAT(rescored({8, 4, 2, 0}, 3, overflows, asked),
              testing::ElementsAre(8, INFINITY, INFINITY, 0));
  EXPECT_THAT(asked, testing::ElementsAre(1, 2));
}

}  // namespace
}  // namespace bitwright
