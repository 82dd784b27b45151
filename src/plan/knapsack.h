#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace bitwright {

/// One way to fill a slot. An item whose cost is not finite is never chosen.
struct Item {
  std::int64_t weight = 0;
  double cost = 0;
};

using Slot = std::vector<Item>;

/// The index of the item chosen in each slot.
using Choice = std::vector<std::size_t>;

/// The items that no other beats, by rising weight and so by falling cost.
std::vector<std::size_t> frontier(const Slot& slot);

struct Solution {
  Choice choice;
  double gap = 0;  ///< how much less the best choice might cost; 0 unless the search was cut short
};

/// The choice of least total cost, to one part in 10^9, that weighs at most `capacity`. The
/// lightest choice must fit. Thousands of slots with the same gain per weight make this a subset
/// sum, so the search is cut short after 2^23 partial choices and then says how close it came.
Solution solve_knapsack(const std::vector<Slot>& slots, std::int64_t capacity);

/// From the lightest choice, upgrades the costliest slot until the next upgrade would not fit.
Choice solve_threshold(const std::vector<Slot>& slots, std::int64_t capacity);

/// From the lightest choice, takes the upgrade with the most gain per weight among those that fit,
/// until none does.
Choice solve_greedy(const std::vector<Slot>& slots, std::int64_t capacity);

}  // namespace bitwright
