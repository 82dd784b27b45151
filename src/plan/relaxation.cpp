#include "plan/relaxation.h"

#include <algorithm>
#include <bit>
#include <functional>

namespace bitwright {

Relaxation::Relaxation(const std::vector<Slot>& slots) : positions_(slots.size()) {
  for (std::size_t slot = 0; slot < slots.size(); ++slot) add_hull(slot, slots[slot]);
  std::ranges::stable_sort(upgrades_, std::greater(), &Upgrade::slope);
  leaves_ = std::bit_ceil(upgrades_.size() + 1);  // a spare leaf, to end on when everything fits
  tree_.resize(2 * leaves_);
  for (std::size_t position = 0; position < upgrades_.size(); ++position) {
    positions_[upgrades_[position].slot].push_back(position);
    tree_[leaves_ + position] = upgrades_[position].step;
  }
  for (std::size_t node = leaves_ - 1; node > 0; --node) refresh(node);
}

void Relaxation::add_hull(std::size_t slot, const Slot& items) {
  const std::size_t first = upgrades_.size();
  const auto edge_to = [&](std::size_t item) {
    const Item& from = items[upgrades_.size() > first ? upgrades_.back().item : 0];
    const Sum step{.weight = items[item].weight - from.weight,
                   .gain = from.cost - items[item].cost};
    const double slope = step.gain / static_cast<double>(step.weight);
    return Upgrade{.step = step, .slope = slope, .slot = slot, .item = item};
  };
  for (std::size_t item = 1; item < items.size(); ++item) {
    while (upgrades_.size() > first && edge_to(item).slope > upgrades_.back().slope) {
      upgrades_.pop_back();
    }
    upgrades_.push_back(edge_to(item));
  }
}

void Relaxation::refresh(std::size_t node) {
  const Sum& left = tree_[2 * node];
  const Sum& right = tree_[(2 * node) + 1];
  tree_[node] = {.weight = left.weight + right.weight, .gain = left.gain + right.gain};
}

// Sums the gains forgone, not those taken, so that huge costs at the light end lose no precision.
Relaxation::Completion Relaxation::complete(std::int64_t room) const {
  double forgone = 0;
  std::size_t node = 1;
  while (node < leaves_) {
    node *= 2;
    if (tree_[node].weight <= room) {
      room -= tree_[node++].weight;
    } else {
      forgone += tree_[node + 1].gain;
    }
  }
  const std::size_t position = node - leaves_;
  if (position >= upgrades_.size()) return {.upgrades = upgrades_.size()};
  const Upgrade& next = upgrades_[position];
  const double cost = forgone + next.step.gain;
  const double bound = forgone + (next.slope * static_cast<double>(next.step.weight - room));
  return {.cost = cost,
          .bound = bound,
          .upgrades = position,
          .split_slot = next.slot,
          .price = next.slope};
}

void Relaxation::remove(std::size_t slot) {
  for (const std::size_t position : positions_[slot]) {
    tree_[leaves_ + position] = {};
    for (std::size_t node = (leaves_ + position) / 2; node > 0; node /= 2) refresh(node);
  }
}

Choice Relaxation::choice_after(std::size_t upgrades) const {
  Choice choice(positions_.size(), 0);
  for (std::size_t position = 0; position < upgrades; ++position) {
    choice[upgrades_[position].slot] = upgrades_[position].item;
  }
  return choice;
}

}  // namespace bitwright
