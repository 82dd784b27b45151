// The multiple-choice knapsack, by dynamic programming under bounds. Slots are decided one at a
// time. A partial choice lives on while no other is both lighter and cheaper, and while the linear
// relaxation of the undecided slots says that it could beat the best whole choice known. The next
// slot is always the one that the most promising partial choice would take a fraction of, so the
// search grows outward from the break slope and usually ends after a small core of slots.
#include "plan/knapsack.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "plan/relaxation.h"

namespace bitwright {
namespace {

constexpr double kTolerance = 1e-9;
constexpr std::size_t kMaxStates = std::size_t{1} << 23;
constexpr std::size_t kMaxLiveStates = std::size_t{1} << 19;

/// How a partial choice extends one from the step before.
struct Link {
  std::uint32_t parent = 0;
  std::uint32_t item = 0;
};

struct State {
  std::int64_t weight = 0;
  double cost = 0;
  double bound = 0;  ///< no completion costs less
  double price = 0;  ///< of weight, in the relaxation that gave the bound
  std::size_t split_slot = 0;
  Link link;
};

double priced(const Item& item, double price) {
  return item.cost + (price * static_cast<double>(item.weight));
}

/// Each state's bound without the share of `slot`. By duality, adding an item's priced cost to it
/// bounds the state extended by that item, which rules out most extensions at little cost.
std::vector<double> bounds_without(const Slot& slot, const std::vector<State>& states) {
  std::vector<double> bounds;
  bounds.reserve(states.size());
  for (const State& state : states) {
    double least = std::numeric_limits<double>::infinity();
    for (const Item& item : slot) least = std::min(least, priced(item, state.price));
    bounds.push_back(state.bound - least);
  }
  return bounds;
}

/// Needs slots that are frontiers, each with a first weight of 0 and a last cost of 0.
class Search {
 public:
  Search(const std::vector<Slot>& slots, std::int64_t capacity)
      : slots_(slots), capacity_(capacity), relaxation_(slots) {}

  Solution run() {
    std::vector<State> states;
    if (State start; assess(start)) states.push_back(start);
    std::size_t stored = 0;
    while (!states.empty()) {
      const State lead = std::ranges::min(states, {}, &State::bound);
      stored += states.size();
      if (stored > kMaxStates || states.size() > kMaxLiveStates) {
        return {.choice = best_choice(), .gap = best_.cost - lead.bound};
      }
      states = decide(lead.split_slot, states);
    }
    return {.choice = best_choice()};
  }

 private:
  [[nodiscard]] bool promising(const State& state) const {
    return state.bound < best_.cost * (1 - kTolerance);
  }

  /// Completes `state` greedily, keeps that if it is the best yet, and sets the state's bound.
  bool assess(State& state) {
    const Relaxation::Completion rest = relaxation_.complete(capacity_ - state.weight);
    if (state.cost + rest.cost < best_.cost) {
      best_ = {.cost = state.cost + rest.cost,
               .steps = order_.size(),
               .link = state.link,
               .upgrades = rest.upgrades};
    }
    state.bound = state.cost + rest.bound;
    state.price = rest.price;
    state.split_slot = rest.split_slot;
    return promising(state);
  }

  /// Extends each state by each item of `slot`. States come and go by rising weight.
  std::vector<State> decide(std::size_t slot, const std::vector<State>& states) {
    relaxation_.remove(slot);
    order_.push_back(slot);
    const std::vector<double> bounds = bounds_without(slots_[slot], states);
    std::vector<State> next;
    for (std::uint32_t index = 0; index < slots_[slot].size(); ++index) {
      const Item& item = slots_[slot][index];
      const auto merged = std::ssize(next);
      for (std::uint32_t parent = 0; parent < states.size(); ++parent) {
        if (bounds[parent] + priced(item, states[parent].price) > best_.cost) continue;
        State state{.weight = states[parent].weight + item.weight,
                    .cost = states[parent].cost + item.cost,
                    .link = {.parent = parent, .item = index}};
        if (state.weight > capacity_) break;
        if (assess(state)) next.push_back(state);
      }
      std::ranges::inplace_merge(next, next.begin() + merged, [](const State& a, const State& b) {
        return std::tie(a.weight, a.cost) < std::tie(b.weight, b.cost);
      });
    }
    std::vector<State> kept;
    std::vector<Link>& links = links_.emplace_back();
    for (const State& state : next) {
      if (!promising(state) || (!kept.empty() && state.cost >= kept.back().cost)) continue;
      kept.push_back(state);
      links.push_back(state.link);
    }
    return kept;
  }

  [[nodiscard]] Choice best_choice() const {
    Choice choice = relaxation_.choice_after(best_.upgrades);
    Link link = best_.link;
    for (std::size_t step = best_.steps; step-- > 0;) {
      choice[order_[step]] = link.item;
      if (step > 0) link = links_[step - 1][link.parent];
    }
    return choice;
  }

  struct Best {
    double cost = std::numeric_limits<double>::infinity();
    std::size_t steps = 0;  ///< slots that had been decided
    Link link;
    std::size_t upgrades = 0;  ///< how the others were completed
  };

  const std::vector<Slot>& slots_;
  std::int64_t capacity_;
  Relaxation relaxation_;
  std::vector<std::size_t> order_;        ///< the slot decided at each step
  std::vector<std::vector<Link>> links_;  ///< of the states that survived each step
  Best best_;
};

/// The problem with dominated items dropped, and with what every choice must pay taken out.
struct Reduced {
  std::vector<Slot> slots;
  std::vector<std::vector<std::size_t>> origins;
  std::int64_t capacity = 0;

  [[nodiscard]] Choice restore(Choice choice) const {
    for (std::size_t slot = 0; slot < choice.size(); ++slot) {
      choice[slot] = origins[slot][choice[slot]];
    }
    return choice;
  }
};

Reduced reduce(const std::vector<Slot>& slots, std::int64_t capacity) {
  Reduced reduced{.capacity = capacity};
  std::int64_t grain = 0;
  for (const Slot& slot : slots) {
    const std::vector<std::size_t>& kept = reduced.origins.emplace_back(frontier(slot));
    if (kept.empty()) fail("a knapsack slot has no item of finite cost");
    reduced.capacity -= slot[kept.front()].weight;
    Slot& items = reduced.slots.emplace_back();
    for (const std::size_t index : kept) {
      items.push_back({.weight = slot[index].weight - slot[kept.front()].weight,
                       .cost = slot[index].cost - slot[kept.back()].cost});
      grain = std::gcd(grain, items.back().weight);
    }
  }
  if (reduced.capacity < 0) fail("the lightest choice does not fit the knapsack");
  // Room that no choice can fill would only loosen the bounds.
  if (grain > 0) reduced.capacity -= reduced.capacity % grain;
  return reduced;
}

}  // namespace

std::vector<std::size_t> frontier(const Slot& slot) {
  std::vector<std::size_t> order;
  for (std::size_t index = 0; index < slot.size(); ++index) {
    if (std::isfinite(slot[index].cost)) order.push_back(index);
  }
  std::ranges::stable_sort(order, {}, [&](std::size_t index) {
    return std::pair(slot[index].weight, slot[index].cost);
  });
  std::vector<std::size_t> kept;
  for (const std::size_t index : order) {
    if (kept.empty() || slot[index].cost < slot[kept.back()].cost) kept.push_back(index);
  }
  return kept;
}

Solution solve_knapsack(const std::vector<Slot>& slots, std::int64_t capacity) {
  const Reduced reduced = reduce(slots, capacity);
  const Solution solution = Search(reduced.slots, reduced.capacity).run();
  return {.choice = reduced.restore(solution.choice), .gap = solution.gap};
}

Choice solve_greedy(const std::vector<Slot>& slots, std::int64_t capacity) {
  Choice choice;
  for (const Slot& slot : slots) {
    choice.push_back(frontier(slot).at(0));
    capacity -= slot[choice.back()].weight;
  }
  while (true) {
    double best = 0;
    std::pair<std::size_t, std::size_t> upgrade;
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      const Item& held = slots[slot][choice[slot]];
      for (std::size_t item = 0; item < slots[slot].size(); ++item) {
        const std::int64_t added = slots[slot][item].weight - held.weight;
        if (added <= 0 || added > capacity) continue;
        const double gain = (held.cost - slots[slot][item].cost) / static_cast<double>(added);
        if (gain > best) std::tie(best, upgrade) = std::pair(gain, std::pair(slot, item));
      }
    }
    if (best == 0) return choice;
    const auto [slot, item] = upgrade;
    capacity -= slots[slot][item].weight - slots[slot][choice[slot]].weight;
    choice[slot] = item;
  }
}

Choice solve_threshold(const std::vector<Slot>& slots, std::int64_t capacity) {
  const Reduced reduced = reduce(slots, capacity);
  struct Step {
    double cost;  ///< of the item that the step leaves
    std::size_t slot;
    std::int64_t weight;
  };
  std::vector<Step> steps;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    const Slot& items = reduced.slots[slot];
    for (std::size_t from = 0; from + 1 < items.size(); ++from) {
      steps.push_back({.cost = slots[slot][reduced.origins[slot][from]].cost,
                       .slot = slot,
                       .weight = items[from + 1].weight - items[from].weight});
    }
  }
  std::ranges::stable_sort(steps, std::greater(), &Step::cost);
  Choice choice(slots.size(), 0);
  std::int64_t room = reduced.capacity;
  for (const Step& step : steps) {
    room -= step.weight;
    if (room < 0) break;
    ++choice[step.slot];
  }
  return reduced.restore(choice);
}

}  // namespace bitwright
