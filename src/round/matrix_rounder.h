#pragma once

#include <set>

#include "round/fold.h"
#include "round/matrix.h"
#include "round/round_tensor.h"
#include "round/rounded_inputs.h"
#include "round/stage_sums.h"

namespace bitwright {

/// Rows of a matrix from `first` on, which are rounded toward `target`. Errors are counted against
/// `weights`, with their `scaling` undone.
struct AimedRows {
  Role role;
  Tensor weights;
  Tensor target;
  Scaling scaling;
  std::int64_t first = 0;
};

/// A whole matrix, and the statistics of its input.
struct AimedMatrix : AimedRows {
  const StageSums* sums = nullptr;
};

/// Rounds matrices under their statistics, sends them to the sink, and keeps the account.
class MatrixRounder {
 public:
  MatrixRounder(const Context& context, const NamedWeights& source, const RoundingPlan& plan,
                const Method& method, const WorkFolder& work, TensorSink& sink, Progress& progress);

  void write_floats(Role role, const Tensor& values);

  /// Returns them decoded.
  Tensor write_rows(const AimedRows& rows, const EncodeOptions& options);

  /// Rounds them together, with feedback on both sides. Those that share a global scale must all be
  /// there. `take` is given each one's place, and its decoded weights.
  void write_matrices(std::span<const AimedMatrix> matrices,
                      const std::function<void(std::size_t, const Tensor&)>& take);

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
  Tensor send(const AimedRows& rows, const RoundedTensor& rounded);
  [[nodiscard]] OutputFactor output_factor(Role role, const Tensor& row_fold, double tokens) const;

  const Context& context_;
  const NamedWeights& source_;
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
