#pragma once

#include <set>

#include "round/fold.h"
#include "round/matrix.h"
#include "round/rounded_inputs.h"
#include "round/stage_sums.h"

namespace bitwright {

/// Rounds matrices under their statistics, sends them to the sink, and keeps the account.
class MatrixRounder {
 public:
  MatrixRounder(const Context& context, const Source& source, const RoundingPlan& plan,
                const Method& method, const WorkFolder& work, TensorSink& sink, Progress& progress);

  void write_floats(Role role, const Tensor& values);

  /// Rounds rows from `first` on toward `target`, and returns them decoded. Errors are counted
  /// against `weights`, with their `scaling` undone.
  Tensor write_rows(Role role, std::int64_t first, const Tensor& weights, const Tensor& target,
                    const Scaling& scaling, EncodeOptions options);

  /// Rounds one of a stage's `targets` with feedback on both sides, and returns it decoded.
  Tensor write_matrix(Role role, const Tensor& weights, const Parameters& targets,
                      const Scaling& scaling, const StageSums& sums);

  /// Warns, once, of activations that FP16 cannot hold.
  void note_range(const std::string& what, float largest);

  /// Passes on the range of a matrix's inputs, and returns how the runtime will round them.
  InputRounding note_inputs(Role role, const StageSums& sums);

  /// Rounds the tensors that the sweep never ran, without statistics.
  WeightErrors finish();

  /// The account so far, for a savepoint.
  [[nodiscard]] Json save() const;
  void restore(const Json& saved);

 private:
  [[nodiscard]] OutputFactor output_factor(Role role, const Tensor& row_fold, double tokens) const;

  const Context& context_;
  const Source& source_;
  const RoundingPlan& plan_;
  const Method& method_;
  const WorkFolder& work_;
  TensorSink& sink_;
  Progress& progress_;
  ScaleSharers sharers_;
  std::set<Role> written_;
  WeightErrors errors_;
  bool overflow_reported_ = false;
  std::set<std::string> unsafe_types_;  // that have been warned of
};

}  // namespace bitwright
