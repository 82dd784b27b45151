#include "source/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace bitwright {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Llama 3 slows the pairs that turn few times within the original context.
double llama3_slowed_share(const Rope& rope, double frequency) {
  const double turns = static_cast<double>(rope.original_context) * frequency / kTurn;
  return (rope.high_frequency_factor - turns) /
         (rope.high_frequency_factor - rope.low_frequency_factor);
}

// YaRN ramps by index, from the pair that turns beta_fast times to the one that turns beta_slow.
double yarn_slowed_share(const Rope& rope, double pair, double head_dim) {
  const auto pair_turning = [&](double turns) {
    return head_dim * std::log(static_cast<double>(rope.original_context) / (turns * kTurn)) /
           (2 * std::log(rope.theta));
  };
  double low = pair_turning(rope.beta_fast);
  double high = pair_turning(rope.beta_slow);
  low = std::max(rope.truncate ? std::floor(low) : low, 0.0);
  high = std::min(rope.truncate ? std::ceil(high) : high, head_dim - 1);
  return (pair - low) / (high == low ? 0.001 : high - low);
}

}  // namespace

double yarn_gain(double factor, double weight) {
  return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
}

std::vector<double> rope_frequencies(const Rope& rope, std::int64_t head_dim,
                                     std::int64_t sequence_length) {
  const auto width = static_cast<double>(rope.width(head_dim));
  std::vector<double> frequencies(rope.width(head_dim) / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const auto pair = static_cast<double>(i);
    const double plain = std::pow(rope.theta, -2 * pair / width);
    double slowed = 0;  // how far this pair goes from its plain frequency to plain / factor
    switch (rope.scaling) {
      case Rope::Scaling::None: break;
      case Rope::Scaling::Proportional:
        if (pair + 1 > rope.share * width / 2) return frequencies;
        break;
      case Rope::Scaling::Long:
        frequencies[i] = plain / (sequence_length > rope.original_context ? rope.long_factors
                                                                          : rope.short_factors)
                                     .at(i);
        continue;
      case Rope::Scaling::Linear: slowed = 1; break;
      case Rope::Scaling::Llama3: slowed = llama3_slowed_share(rope, plain); break;
      case Rope::Scaling::Yarn: slowed = yarn_slowed_share(rope, pair, width); break;
    }
    frequencies[i] = std::lerp(plain, plain / rope.factor, std::clamp(slowed, 0.0, 1.0));
  }
  return frequencies;
}

}  // namespace bitwright
