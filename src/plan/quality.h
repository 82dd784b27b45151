#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

// The search for the smallest file that meets a quality target. A plan's predicted KL is close to
// proportional to what is then measured, so each written file corrects the factor for the next.
namespace bitwright {

inline constexpr std::size_t kMaxRoundings = 3;

struct Quality {
  enum class Measure : std::uint8_t { Kl, Ear };
  Measure measure = Measure::Kl;
  double bound = 0;

  [[nodiscard]] bool is_met_by(double figure) const {
    return measure == Measure::Kl ? figure <= bound : figure >= bound;
  }

  /// What `figure` comes to on a scale that grows in proportion to KL.
  [[nodiscard]] double loss(double figure) const;

  /// "a KL of 0.0312".
  [[nodiscard]] std::string describe(double figure) const;
};

/// A file that was written and measured.
struct Attempt {
  std::int64_t bytes = 0;
  double predicted_kl = 0;
  double measured = 0;  ///< KL or EAR, as the target is
};

/// The predicted KL to plan for next. Nothing once a smaller file would not be worth a rounding, or
/// none is left.
std::optional<double> next_aim(const Quality& quality, std::span<const Attempt> attempts);

/// Whether a file of `bytes` lies between the attempts that failed and those that passed.
bool is_worth_trying(const Quality& quality, std::span<const Attempt> attempts, std::int64_t bytes);

}  // namespace bitwright
