#pragma once

#include "measure/measure.h"
#include "model/loaded_branch.h"
#include "model/tokens.h"

namespace bitwright {

/// Whether a matrix that reads `x` is loud.
bool is_loud(const Tensor& x);

/// Finds the matrices whose inputs come near FP16's limit.
struct RangeTap : Tap {
  Tensor input(Role role, const Tensor& x) override;

  /// Ends the pass, given the stream after the last block: adds the head, and the other ranks'.
  LoudMatrices finish(const Model& model, const Tokens& tokens, const Tensor& stream);

  LoudMatrices loud;
};

}  // namespace bitwright
