#pragma once

#include <set>

#include "base/files.h"
#include "codec/codec.h"
#include "model/loaded_branch.h"
#include "round/method.h"

namespace bitwright {

/// A model in which some matrices are rounded, with no statistics. As a tap, it rounds their inputs
/// as the runtime would. Their decoded values wait in files.
class RoundedWeights final : public Weights, public Tap {
 public:
  RoundedWeights(const Context& context, const Architecture& architecture, const Weights& source,
                 Rounding rounding, fs::path folder);

  /// False, with nothing changed, if the codec cannot hold one of the matrices.
  [[nodiscard]] bool round(const std::vector<Role>& roles, const Codec& codec);

  /// Puts the source's values back. The rounded ones are kept for another call of `round`.
  void restore(const std::vector<Role>& roles);

  /// Removes the kept values that are not in use.
  void prune();

  [[nodiscard]] bool has(Role role) const override { return source_.weights.has(role); }
  [[nodiscard]] Shape shape(Role role) const override { return source_.weights.shape(role); }
  [[nodiscard]] bool tiles_value_heads() const override {
    return source_.weights.tiles_value_heads();
  }
  void read(Role role, std::int64_t first_row, std::span<float> values) const override;
  Tensor input(Role role, const Tensor& x) override;

 private:
  [[nodiscard]] fs::path path_of(Role role, const Codec& codec) const;
  void save(Role role, const Codec& codec);

  Model source_;
  Rounding rounding_;
  fs::path folder_;
  std::map<Role, Codec> codecs_;
  std::set<fs::path> saved_;
};

}  // namespace bitwright
