#pragma once

#include "base/progress.h"
#include "model/loaded_branch.h"
#include "model/routing.h"

// The residual stream is float32 [tokens, hidden]. Passes move it through one block at a time, and
// through one branch of that block at a time, so that only that branch's weights are in memory.
namespace bitwright {

enum class Direction : std::uint8_t { Forward, Backward };

/// Calls `visit` for each block in turn, and reports each finished layer.
void walk(const Model& model, Direction direction, std::string_view stage, Progress& progress,
          const std::function<void(const Block&)>& visit);

/// The stream after a norm, in the model's type.
Tensor normed_stream(const Model& model, const Tokens& tokens, const Tensor& stream,
                     const Tensor& weight);

/// Adds a block's output to the stream.
void run_block(const Model& model, const Block& block, const Tokens& tokens, const Tensor& stream,
               Tap& tap);

/// The gradient at a norm's input, from the one at its output, added to `sum`.
void add_norm_gradient(const Model& model, const Tokens& tokens, const Tensor& stream,
                       const Tensor& weight, const Tensor& at_output, const Tensor& sum);

/// A stage's input, and the gradient at each of its readers' outputs.
struct StageTrace {
  Tensor input;
  std::vector<Tensor> gradients;
};

/// Carries the stream's gradient from a block's output back to its input.
class BackwardPass {
 public:
  /// `stream` is the block's input. `gradient` changes only in finish().
  BackwardPass(const Model& model, const Block& block, const Tokens& tokens, Tensor stream,
               Tensor gradient);

  [[nodiscard]] const Tensor& normed() const { return normed_; }
  [[nodiscard]] const Routing& routing() const { return routing_; }

  /// Call once for each batch of each branch.
  std::vector<StageTrace> trace(const LoadedBranch& loaded, const Batch& batch);

  void finish();

 private:
  const Model& model_;
  const Tokens& tokens_;
  Tensor stream_;
  Tensor gradient_;
  Tensor norm_;
  Tensor normed_;
  Tensor normed_gradient_;
  Routing routing_;
};

}  // namespace bitwright
