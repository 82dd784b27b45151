#pragma once

#include "traced/lanes.h"

namespace bitwright {

/// A few likely tokens for each position of some windows, which tell the KL of a small change in
/// the head's input without the head's product: half the variance of the change in their logits.
class Labels {
 public:
  /// The source's windows stand at the head, in `count` lanes from `first` on.
  Labels(Lanes& lanes, std::int64_t first, std::int64_t count, std::uint64_t seed);

  /// For a savepoint.
  [[nodiscard]] Json save(const fs::path& folder) const;
  Labels(const Json& saved, const fs::path& folder);

  /// The mean KL of a `change`, [positions, hidden].
  [[nodiscard]] double kl(const Tensor& change) const;

  /// The same if each logit moves by itself, with a variance of `energies` [positions] times the
  /// squared length of its row.
  [[nodiscard]] double kl_of_noise(const Tensor& energies) const;

 private:
  Tensor shares_;  // [positions, labels]: the probability that each stands for
  Tensor rows_;    // [positions, labels, hidden]: the head's, times their logits' slopes
  Tensor noise_;   // [positions]: the KL of a unit of that energy
};

}  // namespace bitwright
