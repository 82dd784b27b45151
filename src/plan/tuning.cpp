#include "plan/tuning.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace bitwright {
namespace {

// What the whole time on each of a CPU's clocks is worth by default, as a share of the KL.
constexpr double kUsualRate = 0.01;
constexpr double kHighestRate = 1000;

CostTable with_time(CostTable table, std::span<const Clock> clocks, std::span<const double> rates) {
  for (CostUnit& unit : table.units) {
    for (TypeOption& option : unit.options) {
      for (std::size_t i = 0; option.cost && i < clocks.size(); ++i)
        *option.cost += rates[i] * time_of(clocks[i], unit, option.type);
    }
  }
  return table;
}

// The cost for a unit of each clock's time at which that of `types` would equal `kl`.
std::vector<double> unit_rates(const CostTable& table, std::span<const Clock> clocks,
                               std::span<const std::string> types, double kl) {
  std::vector<double> rates;
  for (const Clock clock : clocks) {
    const double time = time_of(clock, table, types);
    rates.push_back(time > 0 ? kl / time : 0);
  }
  return rates;
}

// The first unit of a pair takes on the bytes and the costs of the second, which is left with none.
// Pairs with a pin, or with no type in common, are dropped.
CostTable join_pairs(CostTable table, std::vector<std::pair<std::size_t, std::size_t>>& pairs) {
  std::erase_if(pairs, [&](const auto& pair) {
    const CostUnit& first = table.units[pair.first];
    const CostUnit& second = table.units[pair.second];
    return first.pinned || second.pinned ||
           std::ranges::none_of(first.options, [&](const TypeOption& option) {
             return second.find(option.type).has_value();
           });
  });
  for (const auto& [kept, emptied] : pairs) {
    CostUnit& first = table.units[kept];
    CostUnit& second = table.units[emptied];
    for (TypeOption& option : first.options) {
      const std::optional<std::size_t> same = second.find(option.type);
      option.bytes += same ? second.options[*same].bytes : 0;
      option.cost = same ? option.cost.value_or(0) + second.options[*same].cost.value_or(0)
                         : std::numeric_limits<double>::infinity();
    }
    first.parameters += std::exchange(second.parameters, 0);
    second.options = {{.type = second.options.front().type, .cost = 0}};
  }
  return table;
}

double speed_of(const CostTable& table, const Choice& choice, const Pace& pace, Clock clock) {
  return time_of(clock, table, pace.types) / time_of(clock, table, chosen_types(table, choice));
}

}  // namespace

Choice spend_with_an_eye_on_speed(const CostTable& table, const Budget& budget,
                                  const FileBytes& file_bytes, Progress& progress) {
  Progress unheard;
  const Choice first = spend_budget(table, budget, Solver::Greedy, file_bytes, unheard);
  const std::vector<Clock> clocks = clocks_of(Backend::Cpu);
  const std::vector<double> rates = unit_rates(table, clocks, chosen_types(table, first),
                                               kUsualRate * total_cost(table, first).value_or(0));
  return spend_budget(with_time(table, clocks, rates), budget, Solver::Exact, file_bytes, progress);
}

Choice spend_at_pace(const CostTable& table, const Budget& budget, Solver solver, const Pace& pace,
                     const FileBytes& file_bytes) {
  auto pairs = pace.pairs;
  const CostTable joined = join_pairs(table, pairs);
  const auto parted = [&](Choice choice) {
    for (const auto& [first, second] : pairs)
      choice[second] =
          table.units[second].find(table.units[first].options[choice[first]].type).value_or(0);
    return choice;
  };
  const std::vector<Clock> clocks = clocks_of(pace.backend);
  std::vector<double> rates(clocks.size());
  const Budget most{budget.measure, budget.amount, /*must_fill=*/false};
  const auto spend = [&](Solver own) {
    Progress unheard;
    return parted(spend_budget(
        with_time(joined, clocks, rates), most, own,
        [&](const Choice& choice) { return file_bytes(parted(choice)); }, unheard));
  };
  const double kl = std::max(total_cost(table, spend(Solver::Greedy)).value_or(0), 1e-12);
  const std::vector<double> units = unit_rates(table, clocks, pace.types, kl);
  // Raises the rate of each clock that is too slow, as far as there is hope.
  const auto raise = [&](const Choice& choice) {
    bool raised = false;
    for (std::size_t i = 0; i < clocks.size(); ++i) {
      const bool is_slow = speed_of(table, choice, pace, clocks[i]) < kAboutAsFast;
      if (!is_slow || rates[i] >= kHighestRate * units[i]) continue;
      rates[i] = std::max(1.15 * rates[i], kUsualRate * units[i]);
      raised = true;
    }
    return raised;
  };
  // The quick solver finds the rates, nearly.
  while (raise(spend(Solver::Greedy))) continue;
  Choice choice = spend(solver);
  while (raise(choice)) choice = spend(solver);
  return choice;
}

void warn_if_slow(const CostTable& table, const Choice& choice, const Pace& pace,
                  Progress& progress) {
  const auto speed = [&](Clock clock) { return speed_of(table, choice, pace, clock); };
  const Clock slowest = std::ranges::min(clocks_of(pace.backend), {}, speed);
  if (speed(slowest) < kAboutAsFast) {
    progress.warn(fmt::format(
        "no plan of these types and pins keeps up with {}; this one has {:.2f} of its speed for {} "
        "on {}",
        pace.preset, speed(slowest), slowest.phase == Phase::Prompt ? "prompts" : "generation",
        machine_name(slowest.machine)));
  }
}

}  // namespace bitwright
