#include "plan/rescoring.h"

#include <algorithm>
#include <cmath>

namespace bitwright {
namespace {

constexpr std::ptrdiff_t kRivalsOnEachSide = 2;
constexpr double kDoubt = 1.15;  // a first cost may be this many times too high

// By rising size, without those that a smaller option clearly beats. A cost of 0 is no estimate.
std::vector<std::size_t> rivals(const CostUnit& unit, std::size_t chosen) {
  const std::vector<TypeOption>& options = unit.options;
  std::vector<std::size_t> near;
  for (std::size_t i = 0; i < options.size(); ++i) {
    const auto beats = [&](const TypeOption& other) {
      return other.bytes <= options[i].bytes &&
             kDoubt * other.cost.value_or(INFINITY) < options[i].cost;
    };
    if (i == chosen || std::ranges::none_of(options, beats)) near.push_back(i);
  }
  std::ranges::stable_sort(near, {}, [&](std::size_t i) { return options[i].bytes; });
  const std::ptrdiff_t at = std::ranges::find(near, chosen) - near.begin();
  near.resize(std::min(std::ssize(near), at + 1 + kRivalsOnEachSide));
  near.erase(near.begin(), near.begin() + std::max<std::ptrdiff_t>(0, at - kRivalsOnEachSide));
  std::erase_if(near, [&](std::size_t i) { return options[i].cost.value_or(0) == 0; });
  return near;
}

}  // namespace

void rescore_near(CostTable& table, const Choice& choice, const std::function<void()>& score) {
  const std::vector<CostUnit> before = table.units;
  std::vector<std::vector<std::size_t>> cleared;
  for (std::size_t unit = 0; unit < before.size(); ++unit) {
    for (const std::size_t i : cleared.emplace_back(rivals(before[unit], choice[unit])))
      table.units[unit].options[i].cost.reset();
  }
  score();
  for (std::size_t unit = 0; unit < before.size(); ++unit) {
    std::vector<TypeOption>& options = table.units[unit].options;
    std::vector<double> ratios;
    for (const std::size_t i : cleared[unit]) {
      const double ratio = options[i].cost.value_or(0) / before[unit].options[i].cost.value_or(0);
      if (std::isnormal(ratio)) ratios.push_back(ratio);
    }
    double factor = 1;
    for (const double ratio : ratios) factor *= std::pow(ratio, 1.0 / std::ssize(ratios));
    for (std::size_t i = 0; i < options.size(); ++i) {
      std::optional<double>& cost = options[i].cost;
      if (cost && std::ranges::count(cleared[unit], i) == 0) *cost *= factor;
    }
  }
}

}  // namespace bitwright
