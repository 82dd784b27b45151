#pragma once

#include <cstdint>
#include <vector>

namespace bitwright {

/// Rotary position embedding, in the half-split layout of transformers.
struct Rope {
  enum class Scaling : std::uint8_t { None, Linear, Llama3, Yarn, Proportional, Long };

  double theta = 0;
  Scaling scaling = Scaling::None;
  double factor = 1;
  std::int64_t original_context = 0;
  double low_frequency_factor = 1;   ///< Llama3
  double high_frequency_factor = 1;  ///< Llama3
  double beta_fast = 32;             ///< Yarn
  double beta_slow = 1;              ///< Yarn
  bool truncate = true;              ///< Yarn: round the ramp's ends to whole dimensions
  double mscale_all_dim = 0;         ///< Yarn: already in latent attention's `attention_scale`
  double attention_factor = 1;       ///< multiplies cosine and sine; resolved, also for Yarn

  /// Long: what divides each pair's frequency within the original context, and in a longer
  /// sequence.
  std::vector<float> short_factors;
  std::vector<float> long_factors;
  /// Of a dynamic rope, which is unscaled within the context and raises theta beyond it; else 0.
  double dynamic_factor = 0;

  /// Of a head's channels, those that turn. They are the first ones, paired among themselves; under
  /// Proportional, the first pairs of the whole head.
  double share = 1;

  /// Queries grow by 1 + this x ln(1 + floor(position / original_context)).
  double query_growth = 0;

  /// The pairs that a picture's time, height and width turn. In text all three are the position.
  std::vector<std::int32_t> sections;

  /// The channels of a head that `rope_frequencies` covers.
  [[nodiscard]] std::int64_t width(std::int64_t head_dim) const {
    if (scaling == Scaling::Proportional) return head_dim;
    return static_cast<std::int64_t>(share * static_cast<double>(head_dim));
  }
};

/// The angle that each of a head's `rope.width(head_dim) / 2` pairs turns by in one position,
/// scaled.
std::vector<double> rope_frequencies(const Rope& rope, std::int64_t head_dim,
                                     std::int64_t sequence_length = 0);

/// YaRN's magnitude correction, 1 + 0.1 x weight x ln(factor).
double yarn_gain(double factor, double weight);

}  // namespace bitwright
