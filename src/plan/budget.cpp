#include "plan/budget.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "plan/names.h"

namespace bitwright {
namespace {

constexpr double kBarred = std::numeric_limits<double>::infinity();
constexpr double kFullEnough = 0.998;

/// Rounds down a product of typed decimals, which may have landed just below a whole number.
std::int64_t whole_part(double value) {
  constexpr double kLargest = 0x1p61;
  return static_cast<std::int64_t>(std::min(value * (1 + 0x1p-51), kLargest));
}

bool counts_bytes(const Budget& budget) { return budget.measure != Budget::Measure::NominalBits; }

/// In bytes, or in bits of code over the linear layers.
std::int64_t limit_of(const CostTable& table, const Budget& budget) {
  if (budget.measure == Budget::Measure::Bytes) return whole_part(budget.amount);
  const std::int64_t count = counts_bytes(budget) ? table.parameters : linear_parameters(table);
  const double bits = budget.amount * static_cast<double>(count);
  return counts_bytes(budget) ? whole_part(bits / 8) + table.vision_bytes.value_or(0)
                              : whole_part(bits);
}

/// Nominal bits do not count an embedding, so it takes the first width that reaches the goal.
int width_reaching(const CostUnit& unit, double goal) {
  const auto rank = [&](const TypeOption& option) {
    return std::tuple(option.cost == kBarred, option.bits < goal, std::abs(option.bits - goal));
  };
  return std::ranges::min(unit.options, {}, rank).bits;
}

Slot slot_of(const CostUnit& unit, const Budget& budget) {
  const bool uncounted = !counts_bytes(budget) && !unit.linear;
  const int width = uncounted ? width_reaching(unit, budget.amount) : 0;
  Slot slot;
  for (const TypeOption& option : unit.options) {
    const bool allowed =
        unit.pinned ? same_word(*unit.pinned, option.type) : !uncounted || option.bits == width;
    const std::int64_t bits = uncounted ? 0 : option.bits * unit.parameters;
    slot.push_back({.weight = counts_bytes(budget) ? option.bytes : bits,
                    .cost = allowed ? option.cost.value_or(0) : kBarred});
  }
  return slot;
}

std::vector<Slot> slots_of(const CostTable& table, const Budget& budget) {
  std::vector<Slot> slots;
  slots.reserve(table.units.size());
  for (const CostUnit& unit : table.units) slots.push_back(slot_of(unit, budget));
  return slots;
}

Choice lightest(const std::vector<Slot>& slots) {
  Choice choice;
  for (const Slot& slot : slots) choice.push_back(frontier(slot).at(0));
  return choice;
}

std::int64_t weight_of(const std::vector<Slot>& slots, const Choice& choice) {
  std::int64_t weight = 0;
  for (std::size_t slot = 0; slot < slots.size(); ++slot)
    weight += slots[slot][choice[slot]].weight;
  return weight;
}

/// Measured costs are noisy, so a wider type can look no better than a narrow one. Spends what the
/// solver left on such types, those that look best first.
void fill(const CostTable& table, const std::vector<Slot>& slots, std::int64_t capacity,
          Choice& choice) {
  const auto added = [&](std::size_t unit, std::size_t option) -> std::int64_t {
    const std::vector<TypeOption>& options = table.units[unit].options;
    if (options[option].bits < options[choice[unit]].bits) return 0;
    return slots[unit][option].weight - slots[unit][choice[unit]].weight;
  };
  std::vector<std::tuple<double, std::size_t, std::size_t>> upgrades;
  for (std::size_t unit = 0; unit < slots.size(); ++unit) {
    for (std::size_t option = 0; option < slots[unit].size(); ++option) {
      const double change = slots[unit][option].cost - slots[unit][choice[unit]].cost;
      if (added(unit, option) <= 0 || !std::isfinite(change)) continue;
      upgrades.emplace_back(change / static_cast<double>(added(unit, option)), unit, option);
    }
  }
  std::ranges::sort(upgrades);
  std::int64_t used = weight_of(slots, choice);
  for (const auto& [slope, unit, option] : upgrades) {
    if (static_cast<double>(used) >= kFullEnough * static_cast<double>(capacity)) return;
    const std::int64_t more = added(unit, option);
    if (more <= 0 || used + more > capacity) continue;
    used += more;
    choice[unit] = option;
  }
}

Solution solve_with(Solver solver, const std::vector<Slot>& slots, std::int64_t capacity) {
  if (solver == Solver::Exact) return solve_knapsack(slots, capacity);
  return {.choice = solver == Solver::Greedy ? solve_greedy(slots, capacity)
                                             : solve_threshold(slots, capacity)};
}

/// Rounded up, so that the figure in a message can be typed back.
double at_least(double bits) { return std::ceil(bits * 1000) / 1000; }

}  // namespace

std::int64_t parse_size(std::string_view text) {
  using Suffix = std::pair<std::string_view, double>;
  constexpr std::array kSuffixes{
      Suffix{"", 1},         Suffix{"b", 1},       Suffix{"kb", 1e3},     Suffix{"mb", 1e6},
      Suffix{"gb", 1e9},     Suffix{"tb", 1e12},   Suffix{"kib", 0x1p10}, Suffix{"mib", 0x1p20},
      Suffix{"gib", 0x1p30}, Suffix{"tib", 0x1p40}};
  const std::string word = fold_word(text);
  const std::string digits = word.substr(0, word.find_first_not_of("0123456789."));
  char* end = nullptr;
  const double number = std::strtod(digits.c_str(), &end);
  std::string suffix = fold_word(word.substr(digits.size()));
  if (!suffix.empty() && !suffix.ends_with('b')) suffix += 'b';  // 4G, 512Mi
  for (const auto& [name, bytes] : kSuffixes) {
    const bool part_of_a_byte = bytes == 1 && digits.find('.') != std::string::npos;
    if (name == suffix && *end == '\0' && number * bytes >= 1 && !part_of_a_byte) {
      return whole_part(number * bytes);
    }
  }
  refuse("'{}' is not a size; write it like 4.2GB, 3.9GiB, 500MB, 480MiB or 236985504", text);
}

FileBytes estimated_bytes(const CostTable& table) {
  return
      [&table](const Choice& choice) { return table.overhead_bytes + unit_bytes(table, choice); };
}

bool can_meet(const CostTable& table, const Budget& budget, const FileBytes& file_bytes) {
  const std::vector<Slot> slots = slots_of(table, budget);
  const Choice least = lightest(slots);
  return (counts_bytes(budget) ? file_bytes(least) : weight_of(slots, least)) <=
         limit_of(table, budget);
}

void check_budget(const CostTable& table, const Budget& budget, const FileBytes& file_bytes) {
  if (can_meet(table, budget, file_bytes)) return;
  const Choice least = lightest(slots_of(table, budget));
  if (!counts_bytes(budget)) {
    refuse("{} nominal bits are too few: the smallest that fits these types and pins is {}",
           budget.amount, at_least(nominal_bits(table, least)));
  }
  const std::int64_t bytes = file_bytes(least);
  refuse(
      "a budget of {} bytes is too small: the smallest size that fits these types and pins is {} "
      "bytes (--bpw {})",
      limit_of(table, budget), bytes, at_least(bits_per_weight(table, bytes)));
}

std::int64_t most_bytes(const CostTable& table, const Budget& budget) {
  constexpr double kScaleBits = 0.6;  // for each weight, in the usual types
  auto widest = static_cast<double>(table.overhead_bytes);
  double nominal = widest;
  for (const CostUnit& unit : table.units) {
    const auto [least, most] = std::ranges::minmax(unit.options, {}, &TypeOption::bytes);
    widest += static_cast<double>(most.bytes);
    nominal += std::max(static_cast<double>(least.bytes),
                        static_cast<double>(unit.parameters) * (budget.amount + kScaleBits) / 8);
  }
  return std::min(whole_part(widest),
                  counts_bytes(budget) ? limit_of(table, budget) : whole_part(nominal));
}

Choice spend_budget(const CostTable& table, const Budget& budget, Solver solver,
                    const FileBytes& file_bytes, Progress& progress) {
  check_budget(table, budget, file_bytes);
  const std::vector<Slot> slots = slots_of(table, budget);
  const std::int64_t limit = limit_of(table, budget);
  const auto solve = [&](std::int64_t capacity) {
    Solution solution = solve_with(solver, slots, capacity);
    if (solution.gap > 0) {
      progress.warn(
          fmt::format("the plan's cost may be up to {:.3g} above the best", solution.gap));
    }
    if (budget.must_fill && (solver != Solver::Threshold || counts_bytes(budget)))
      fill(table, slots, capacity, solution.choice);
    return solution.choice;
  };
  if (!counts_bytes(budget)) return solve(limit);

  // Headers vary a little with the choice. Start as if there were none, then leave room for those
  // of each choice that turns out too large.
  Choice least = lightest(slots);
  for (std::int64_t capacity = limit; capacity >= weight_of(slots, least);) {
    Choice choice = solve(capacity);
    const std::int64_t excess = file_bytes(choice) - limit;
    if (excess <= 0) return choice;
    capacity = weight_of(slots, choice) - excess;
  }
  return least;
}

Choice smallest_within(const CostTable& table, double cost, Solver solver) {
  constexpr std::int64_t kResolution = 2000;
  const std::vector<Slot> slots = slots_of(table, {});
  Choice least = lightest(slots);
  if (total_cost(table, least) <= cost) return least;
  Choice best;
  for (const Slot& slot : slots) best.push_back(frontier(slot).back());

  std::int64_t low = weight_of(slots, least);
  for (std::int64_t high = weight_of(slots, best); high - low > 1 + low / kResolution;) {
    const std::int64_t middle = std::midpoint(low, high);
    Choice choice = solve_with(solver, slots, middle).choice;
    if (total_cost(table, choice) <= cost) {
      high = weight_of(slots, choice);
      best = std::move(choice);
    } else {
      low = middle;
    }
  }
  return best;
}

}  // namespace bitwright
