#pragma once

#include "plan/knapsack.h"

namespace bitwright {

/// The knapsack with fractions allowed, over the slots that are still undecided. Its optimum takes
/// the edges of each slot's convex hull in order of falling gain per weight. A sum tree over those
/// edges answers for any room in logarithmic time.
class Relaxation {
 public:
  /// Each slot is a frontier whose first weight and last cost are 0.
  explicit Relaxation(const std::vector<Slot>& slots);

  struct Completion {
    double cost = 0;             ///< with whole upgrades only, so it can be had
    double bound = 0;            ///< with a fraction of the next one, so it cannot be beaten
    std::size_t upgrades = 0;    ///< the position of that next upgrade
    std::size_t split_slot = 0;  ///< its slot, if `bound` is below `cost`
    double price = 0;            ///< its gain per weight
  };
  [[nodiscard]] Completion complete(std::int64_t room) const;

  void remove(std::size_t slot);

  /// Each slot's item once the upgrades before this position are taken.
  [[nodiscard]] Choice choice_after(std::size_t upgrades) const;

 private:
  struct Sum {
    std::int64_t weight = 0;
    double gain = 0;
  };
  struct Upgrade {
    Sum step;
    double slope = 0;
    std::size_t slot = 0;
    std::size_t item = 0;
  };

  void add_hull(std::size_t slot, const Slot& items);
  void refresh(std::size_t node);

  std::vector<Upgrade> upgrades_;
  std::vector<std::vector<std::size_t>> positions_;  ///< of each slot's upgrades
  std::size_t leaves_ = 0;
  std::vector<Sum> tree_;  ///< node n has children 2n and 2n + 1
};

}  // namespace bitwright
