#pragma once

#include "measure/measurement.h"
#include "measure/probe.h"
#include "model/matmul.h"
#include "model/walker.h"

namespace bitwright {

/// Measures one stage: first its statistics, then the damage of its readers' codecs.
class StageMeasure {
 public:
  /// `producer` is the norm or matrix that a fold would be undone in, if there is one.
  StageMeasure(Measurement& measurement, const Stage& stage, std::optional<Role> producer);

  void add_statistics(const StageTrace& trace, const Batch& batch);

  /// Keeps what rounding needs, and rounds the sampled rows.
  void prepare(const Parameters& weights);

  void add_scores(const StageTrace& trace, const Batch& batch);
  void finish();

 private:
  Tensor choose_stage_fold(const Tensor& hessian, const Parameters& weights) const;

  Measurement& measurement_;
  const Stage& stage_;
  std::optional<Role> producer_;
  Gram hessian_;
  Tensor token_weights_;
  std::vector<Tensor> output_blocks_;
  float largest_input_ = 0;

  struct Scored {
    std::size_t reader;
    double gain;
    Probe probe;
  };
  std::vector<Scored> scored_;
};

}  // namespace bitwright
