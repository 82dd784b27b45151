#pragma once

#include "model/walker.h"

namespace bitwright {

/// A stage's input, and the gradient at each of its readers' outputs.
struct StageTrace {
  Tensor input;
  std::vector<Tensor> gradients;
};

/// Carries the gradient from a path's sum back to the stream that the path reads.
class BackwardPass {
 public:
  /// `at_sum` may be `gradient.values`, which changes only in finish().
  BackwardPass(const Model& model, const Path& path, const Tokens& tokens, const Stream& input,
               Tensor at_sum, Stream& gradient);

  [[nodiscard]] const Tensor& normed() const { return normed_; }
  [[nodiscard]] const Tensor& at_sum() const { return at_sum_; }
  [[nodiscard]] const Routing& routing() const { return routing_; }

  /// Call once for each batch of each branch.
  std::vector<StageTrace> trace(const LoadedBranch& loaded, const Batch& batch);

  void finish();

 private:
  const Model& model_;
  const Tokens& tokens_;
  const Stream& input_;
  Tensor at_sum_;
  Stream& gradient_;
  Norm norm_;
  Tensor normed_;
  Tensor normed_gradient_;
  Routing routing_;
};

/// Turns `gradient` from that at a block's output into that at its `input`. `visit` must trace
/// every batch of every branch of the path that it is given.
void run_backward(const Model& model, const Block& block, const Tokens& tokens, Stream input,
                  Stream& gradient, const std::function<void(const Path&, BackwardPass&)>& visit);

}  // namespace bitwright
