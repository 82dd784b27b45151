#pragma once

#include "base/error.h"
#include "codec/encode.h"
#include "round/round_model.h"

namespace bitwright {

[[noreturn]] void refuse_matrix(const NamedWeights& source, Role role, const InputError& cause);

/// Calls `round`, and puts the tensor's name in a refusal.
auto naming_matrix(const NamedWeights& source, Role role, const auto& round) {
  try {
    return round();
  } catch (const InputError& error) {
    refuse_matrix(source, role, error);
  }
}

/// Finds the matrices that share a global scale.
class ScaleSharers {
 public:
  explicit ScaleSharers(const RoundingPlan& plan);

  /// Includes `role` itself.
  [[nodiscard]] std::vector<Role> of(Role role) const;

 private:
  std::map<Role, const std::vector<Role>*> sets_;
};

/// The rows as the source stores them, if that is in `codec` already.
std::optional<Quantized> rows_as_stored(const NamedWeights& source, Role role, const Codec& codec,
                                        std::int64_t first, std::int64_t rows);

/// round_data_free for some of the tensors.
WeightErrors round_without_text(const Context& context, const NamedWeights& source,
                                const RoundingPlan& plan, std::span<const Role> roles,
                                Rounding rounding, TensorSink& sink);

WeightError weight_error(std::span<const float> source, std::span<const float> decoded);

WeightError& operator+=(WeightError& sum, const WeightError& more);

}  // namespace bitwright
