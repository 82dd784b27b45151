#include "plan/knapsack.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include "base/random.h"

namespace bitwright {
namespace {

using testing::ElementsAre;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Draws {
 public:
  explicit Draws(std::uint64_t seed) : seed_(seed) {}
  double uniform() { return keyed_uniform({seed_, count_++}); }
  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(uniform() * static_cast<double>(limit));
  }

 private:
  std::uint64_t seed_;
  std::uint64_t count_ = 0;
};

Item total(const std::vector<Slot>& slots, const Choice& choice) {
  Item sum;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    sum.weight += slots[slot].at(choice.at(slot)).weight;
    sum.cost += slots[slot][choice[slot]].cost;
  }
  return sum;
}

/// A capacity that is `share` of the way from the lightest choice to the heaviest.
std::int64_t capacity_at(const std::vector<Slot>& slots, double share) {
  std::int64_t low = 0;
  std::int64_t high = 0;
  for (Slot slot : slots) {
    std::erase_if(slot, [](const Item& item) { return !std::isfinite(item.cost); });
    low += std::ranges::min(slot, {}, &Item::weight).weight;
    high += std::ranges::max(slot, {}, &Item::weight).weight;
  }
  return low + static_cast<std::int64_t>(share * static_cast<double>(high - low));
}

double brute_force(const std::vector<Slot>& slots, std::int64_t room, std::size_t first = 0) {
  if (room < 0) return kInfinity;
  if (first == slots.size()) return 0;
  double best = kInfinity;
  for (const Item& item : slots[first]) {
    best = std::min(best, item.cost + brute_force(slots, room - item.weight, first + 1));
  }
  return best;
}

/// The textbook table over every capacity.
double by_table(const std::vector<Slot>& slots, std::int64_t capacity) {
  std::vector<double> best(capacity + 1, 0);
  for (const Slot& slot : slots) {
    std::vector<double> next(capacity + 1, kInfinity);
    for (const Item& item : slot) {
      for (std::int64_t room = item.weight; room <= capacity; ++room) {
        next[room] = std::min(next[room], best[room - item.weight] + item.cost);
      }
    }
    best = std::move(next);
  }
  return best.back();
}

std::vector<Slot> random_slots(Draws& draws, std::int64_t count, std::int64_t heaviest) {
  const std::array<std::function<double(double)>, 4> shapes{
      [&](double /*weight*/) { return draws.uniform(); },
      [&](double /*weight*/) { return static_cast<double>(draws.below(4)); },
      [&](double weight) { return 1 - weight + (1e-4 * draws.uniform()); },
      [&](double weight) { return std::exp(-30 * weight) * draws.uniform(); }};
  const auto& cost = shapes[draws.below(shapes.size())];
  const std::int64_t grain = 1 + draws.below(3);
  std::vector<Slot> slots(count);
  for (Slot& slot : slots) {
    for (std::int64_t left = draws.below(5); left >= 0; --left) {
      const std::int64_t weight = draws.below(heaviest);
      const bool barred = !slot.empty() && draws.below(8) == 0;
      const double share = static_cast<double>(weight) / static_cast<double>(heaviest);
      slot.push_back({.weight = grain * weight, .cost = barred ? kInfinity : cost(share)});
    }
  }
  return slots;
}

void expect_optimal(const std::vector<Slot>& slots, std::int64_t capacity, double best) {
  const Item found = total(slots, solve_knapsack(slots, capacity).choice);
  EXPECT_LE(found.weight, capacity);
  EXPECT_NEAR(found.cost, best, 2e-9 * best);
}

TEST(Knapsack, EqualsBruteForce) {
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    SCOPED_TRACE(seed);
    Draws draws(seed);
    const auto slots = random_slots(draws, draws.below(8), seed % 2 == 0 ? 12 : 1'000'000'000'000);
    const std::int64_t capacity = capacity_at(slots, std::max(0.0, 1.2 * draws.uniform() - 0.1));
    expect_optimal(slots, capacity, brute_force(slots, capacity));
  }
}

TEST(Knapsack, EqualsTheTextbookTableOnLargerCases) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Draws draws(seed);
    const auto slots = random_slots(draws, 120, 150);
    const std::int64_t capacity = capacity_at(slots, draws.uniform());
    expect_optimal(slots, capacity, by_table(slots, capacity));
  }
}

struct LargeTable {
  const char* name;
  double spread;       ///< of the log of a unit's sensitivity
  double noise;        ///< of each cost
  bool odd_sizes;      ///< no two units alike, and no common divisor
  bool has_embedding;  ///< one unit that is a third of the model
};

std::vector<Slot> large_slots(const LargeTable& table) {
  constexpr std::array kBlockBytes{84, 110, 136, 144, 160, 176, 192, 210, 240, 272, 340, 512};
  constexpr std::array kBlocks{1024, 1024, 4096, 4096, 14336, 14336, 14336};
  Draws draws(1);
  std::vector<Slot> slots(5000);
  for (std::size_t unit = 0; unit < slots.size(); ++unit) {
    std::int64_t blocks = table.odd_sizes ? 1000 + draws.below(100'000) : kBlocks[unit % 7];
    if (unit == 0 && table.has_embedding) blocks = 20'000'003;
    const double scale = static_cast<double>(blocks) * std::exp(table.spread * draws.uniform());
    for (const int bytes : kBlockBytes) {
      const double error = std::pow(4.0, -bytes / 32.0) * (1 + (table.noise * draws.uniform()));
      slots[unit].push_back({.weight = blocks * bytes, .cost = scale * error});
    }
  }
  return slots;
}

/// No choice costs less than this, whatever the price of weight (weak duality).
double dual_bound(const std::vector<Slot>& slots, std::int64_t capacity) {
  double low = 1e-15;
  double high = 1e3;
  double bound = 0;
  for (int round = 0; round < 48; ++round) {
    const double price = std::sqrt(low * high);
    const auto priced = [&](const Item& item) {
      return item.cost + (price * static_cast<double>(item.weight));
    };
    Item sum;
    for (const Slot& slot : slots) {
      const Item best = std::ranges::min(slot, {}, priced);
      sum = {.weight = sum.weight + best.weight, .cost = sum.cost + best.cost};
    }
    bound = std::max(bound, priced({.weight = sum.weight - capacity, .cost = sum.cost}));
    (sum.weight > capacity ? low : high) = price;
  }
  return bound;
}

class LargeKnapsack : public testing::TestWithParam<LargeTable> {};

TEST_P(LargeKnapsack, IsSolvedToTheEnd) {
  const std::vector<Slot> slots = large_slots(GetParam());
  for (const double share : {0.03, 0.15, 0.4}) {
    SCOPED_TRACE(share);
    const std::int64_t capacity = capacity_at(slots, share);
    const Solution solution = solve_knapsack(slots, capacity);
    const Item found = total(slots, solution.choice);
    EXPECT_EQ(solution.gap, 0);
    EXPECT_LE(found.weight, capacity);
    EXPECT_LE(found.cost, dual_bound(slots, capacity) * (GetParam().has_embedding ? 1.05 : 1.0001));
  }
}

INSTANTIATE_TEST_SUITE_P(Tables, LargeKnapsack,
                         testing::Values(LargeTable{"Measured", 6, 0.3, false, false},
                                         LargeTable{"MeasuredWithEmbedding", 6, 0.3, false, true},
                                         LargeTable{"OddSizes", 6, 0.3, true, true},
                                         LargeTable{"CloseSlopes", 0.01, 0.001, false, true},
                                         LargeTable{"CloseSlopesOddSizes", 0.01, 0.001, true,
                                                    false}),
                         [](const auto& info) { return info.param.name; });

TEST(Knapsack, SaysHowCloseItCameWhenThousandsOfSlopesTie) {
  const std::vector<Slot> slots = large_slots({.name = "Tied"});
  const std::int64_t capacity = capacity_at(slots, 0.15);
  const Solution solution = solve_knapsack(slots, capacity);
  const Item found = total(slots, solution.choice);
  EXPECT_LE(found.weight, capacity);
  EXPECT_GT(solution.gap, 0);
  EXPECT_LT(solution.gap, 1e-4 * found.cost);
  EXPECT_NEAR(found.cost - solution.gap, dual_bound(slots, capacity), 1e-5 * found.cost);
}

TEST(Knapsack, FailsWhenNothingFits) {
  EXPECT_THROW(solve_knapsack({{{.weight = 5, .cost = 1}}}, 4), std::runtime_error);
  EXPECT_THROW(solve_knapsack({{{.weight = 5, .cost = kInfinity}}}, 9), std::runtime_error);
}

TEST(Threshold, StopsAtTheFirstUpgradeThatDoesNotFit) {
  const std::vector<Slot> slots{{{1, 0.2}, {2, 0}}, {{4, 0.9}, {8, 0}}, {{6, 0.5}, {12, 0}}};
  EXPECT_THAT(solve_threshold(slots, 20), ElementsAre(0, 1, 0));
  EXPECT_THAT(solve_threshold(slots, 21), ElementsAre(0, 1, 1));
  EXPECT_THAT(solve_knapsack(slots, 20).choice, ElementsAre(1, 1, 0));
}

TEST(Threshold, LowersTheWorstCostOverLongerMenus) {
  const std::vector<Slot> slots{{{3, 1}, {1, 9}, {2, 5}}, {{1, 4}, {2, 2}}};
  EXPECT_THAT(solve_threshold(slots, 4), ElementsAre(0, 0));
}

}  // namespace
}  // namespace bitwright
