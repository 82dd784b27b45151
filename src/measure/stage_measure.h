#pragma once

#include "measure/measurement.h"
#include "measure/probe.h"
#include "model/backward.h"
#include "round/factor.h"

namespace bitwright {

/// The AWQ scale of a stage's input, and the Hessian under it. Either may be absent.
struct FoldedInput {
  Tensor fold;
  std::shared_ptr<const InputFactor> factor;
};

/// What the experts of a path share: one fold, and H over all fitted tokens. Scoring them under
/// that H saves forming and factoring one for each. Also keeps the fold and the token weights for
/// rounding. Empty for a path without experts.
FoldedInput pool_input(const Measurement& measurement, const Path& path, const Tensor& normed,
                       const Tensor& gradient);

/// Measures one stage: first its Hessian and Fisher blocks, then the damage of its readers' codecs.
class StageMeasure {
 public:
  /// `producer` is the norm or matrix that a fold would be undone in, if this stage may choose one.
  /// `pooled` is empty except for the first stage of an expert.
  StageMeasure(Measurement& measurement, const Stage& stage, std::optional<Role> producer,
               FoldedInput pooled = {});

  void add_statistics(const StageTrace& trace, const Batch& batch);

  /// After the fitted part: rounds the sampled rows.
  void prepare(const Parameters& weights, const LoadedBranch& loaded);

  void add_scores(const StageTrace& trace, const Batch& batch);

  /// Keeps what rounding needs, and gives the damage.
  void finish();

 private:
  /// Chooses this stage's own fold if it may, and factors H under it.
  void take_input_statistics(const Parameters& weights);
  Tensor choose_stage_fold(const Tensor& hessian, const Parameters& weights) const;

  Measurement& measurement_;
  const Stage& stage_;
  std::optional<Role> producer_;
  FoldedInput input_;
  Gram hessian_;  // empty if the input is pooled
  Tensor token_weights_;
  std::vector<Tensor> output_blocks_;
  float largest_input_ = 0;
  std::map<std::size_t, Probe> probes_;  // by reader
};

}  // namespace bitwright
