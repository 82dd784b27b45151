#include "plan/tuning.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/random.h"
#include "codec/ggml.h"

namespace bitwright {
namespace {

constexpr std::int64_t kWeights = 1 << 20;

struct Warnings : Progress {
  void warn(const std::string& message) override { all.push_back(message); }
  std::vector<std::string> all;
};

// Slow types are a little better than their bytes would say.
CostTable random_table(std::uint64_t seed, std::initializer_list<const char*> types) {
  CostTable table{.parameters = 40 * kWeights};
  for (std::uint64_t i = 0; i < 40; ++i) {
    CostUnit& unit = table.units.emplace_back(CostUnit{.parameters = kWeights, .uses = Uses{1, 1}});
    for (const char* name : types) {
      const Codec& codec = *find_ggml_codec(name);
      const std::int64_t bytes = ggml_type(codec).bytes(kWeights);
      const double bonus = codec.codebook != nullptr || codec.name == "Q5_1" ? 0.7 : 1;
      const double cost =
          std::exp(5 * keyed_uniform({seed, i})) * bonus * std::pow(4, -8.0 * bytes / kWeights);
      unit.options.push_back({.type = name, .bits = codec.bits, .bytes = bytes, .cost = cost});
    }
  }
  return table;
}

const Budget kBudget{Budget::Measure::BitsPerWeight, 4.6};

Choice at_pace(const CostTable& table, const Pace& pace, Progress& progress) {
  Choice choice = spend_at_pace(table, kBudget, Solver::Exact, pace, estimated_bytes(table));
  warn_if_slow(table, choice, pace, progress);
  return choice;
}

TEST(Prices, CoverEveryTypeOnEveryClock) {
  const CostUnit unit{.parameters = 1, .uses = Uses{1, 1}};
  for (const Backend backend : {Backend::Cpu, Backend::Cuda, Backend::Metal}) {
    for (const Clock clock : clocks_of(backend)) {
      for (const Codec& codec : ggml_codecs()) EXPECT_GT(time_of(clock, unit, codec.name), 0);
    }
  }
}

TEST(Tuning, KeepsUpOnEveryClockWithinTheBudget) {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const CostTable table = random_table(seed, {"Q2_K", "IQ3_S", "Q4_K", "Q5_K", "Q5_1", "Q6_K"});
    const Pace pace{static_cast<Backend>(seed % 3), std::vector<std::string>(40, "Q4_K")};
    Warnings warnings;
    const auto slowest = [&](const Choice& choice) {
      double least = 1;
      for (const Clock clock : clocks_of(pace.backend))
        least = std::min(least, time_of(clock, table, pace.types) /
                                    time_of(clock, table, chosen_types(table, choice)));
      return least;
    };
    const Choice tuned = at_pace(table, pace, warnings);
    EXPECT_GE(slowest(tuned), kAboutAsFast);
    EXPECT_LE(bits_per_weight(table, unit_bytes(table, tuned)), kBudget.amount);
    EXPECT_LE(total_cost(table, tuned), total_cost(table, Choice(40, 2)));
    EXPECT_THAT(warnings.all, testing::IsEmpty());
    if (pace.backend != Backend::Cpu) continue;
    EXPECT_LT(
        slowest(spend_budget(table, kBudget, Solver::Exact, estimated_bytes(table), warnings)),
        0.7);
  }
}

TEST(Tuning, GivesAPairOneTypeUnlessAPinPartsIt) {
  CostTable table = random_table(1, {"Q3_K", "Q4_K", "Q5_K", "Q6_K"});
  table.units[0].pinned = "Q3_K";
  table.units[1].pinned = "Q6_K";
  Pace pace{Backend::Cuda, std::vector<std::string>(40, "Q4_K")};
  for (std::size_t unit = 0; unit < 40; unit += 2) pace.pairs.emplace_back(unit, unit + 1);
  Progress silent;
  const Choice choice = at_pace(table, pace, silent);
  for (const auto& [first, second] : pace.pairs)
    EXPECT_EQ(choice[first] == choice[second], first > 0);
  EXPECT_NEAR(bits_per_weight(table, unit_bytes(table, choice)), kBudget.amount - 0.05, 0.05);
}

TEST(Tuning, WarnsIfNoTypeIsFastEnough) {
  Warnings warnings;
  at_pace(random_table(2, {"IQ3_S", "Q5_1"}), {Backend::Cpu, std::vector<std::string>(40, "Q4_K")},
          warnings);
  EXPECT_THAT(warnings.all, testing::ElementsAre(testing::HasSubstr("keeps up")));
}

TEST(Tuning, TakesTheFasterTypeByDefaultOnlyWhereItCostsAlmostNothing) {
  CostTable table = random_table(3, {"Q5_K", "Q5_0"});  // of equal bytes
  for (std::size_t unit = 0; unit < 40; ++unit) {
    table.units[unit].options[0].cost = unit % 2 == 0 ? 1.005 : 1.2;
    table.units[unit].options[1].cost = 1;
  }
  Progress silent;
  const Choice choice = spend_with_an_eye_on_speed(table, {Budget::Measure::BitsPerWeight, 5.5},
                                                   estimated_bytes(table), silent);
  for (std::size_t unit = 0; unit < 40; ++unit) EXPECT_EQ(choice[unit], unit % 2);
}

}  // namespace
}  // namespace bitwright
