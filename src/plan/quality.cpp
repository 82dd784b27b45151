#include "plan/quality.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace bitwright {
namespace {

/// (1 - EAR)^2 over KL, for a first guess. It is 1 / pi where every logit has the same Gaussian
/// error, and less in text, where a few positions hold much of the KL.
constexpr double kMissOverKl = 0.16;

// Shares of the allowed loss. A change of 7% in KL is worth about 1% of a file's bytes, and plans
// of nearly one size differ by a few percent in what is measured.
constexpr double kAim = 0.97;
constexpr double kCloseEnough = 0.92;
constexpr double kLastChance = 0.88;

}  // namespace

double Quality::loss(double figure) const {
  return measure == Measure::Kl ? figure : std::pow(1 - figure, 2) / kMissOverKl;
}

std::string Quality::describe(double figure) const {
  return fmt::format("{} of {:.4g}", measure == Measure::Kl ? "a KL" : "an EAR", figure);
}

std::optional<double> next_aim(const Quality& quality, std::span<const Attempt> attempts) {
  const double allowed = quality.loss(quality.bound);
  if (attempts.empty()) return kAim * allowed;
  if (attempts.size() >= kMaxRoundings) return std::nullopt;

  double nearest = -1;  // the largest share of the allowed loss that a passing file has used
  for (const Attempt& attempt : attempts) {
    if (!quality.is_met_by(attempt.measured)) continue;
    nearest = std::max(nearest, quality.loss(attempt.measured) / allowed);
  }
  if (nearest >= kCloseEnough) return std::nullopt;
  const auto predicted_for_loss = [&](const Attempt& attempt) {
    const double loss = quality.loss(attempt.measured);
    return loss > 0 ? attempt.predicted_kl / loss : 1;
  };
  const double latest = predicted_for_loss(attempts.back());
  if (attempts.size() + 1 < kMaxRoundings || nearest >= kLastChance) return kAim * allowed * latest;
  if (nearest >= 0) return kCloseEnough * allowed * latest;
  // Missing again would leave no file, so expect the factor to drift as far as it did last time.
  const double earlier = predicted_for_loss(attempts.front());
  return kLastChance * allowed * latest * (latest < earlier ? latest / earlier : 1);
}

bool is_worth_trying(const Quality& quality, std::span<const Attempt> attempts,
                     std::int64_t bytes) {
  return std::ranges::all_of(attempts, [&](const Attempt& attempt) {
    return quality.is_met_by(attempt.measured) ? bytes < attempt.bytes : bytes > attempt.bytes;
  });
}

}  // namespace bitwright
