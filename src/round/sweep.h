#pragma once

#include <deque>

#include "model/walker.h"
#include "round/matrix_rounder.h"

// The last sweep rounds in model order. It carries a stream for each size, and the source's beside
// them, whose routing all follow.
namespace bitwright {

struct SweptSize {
  const RoundingPlan& plan;
  TensorSink& sink;
  MatrixRounder rounder;
  Stream stream;
  std::map<int, ExpertLayerReport> experts;
};

struct Sweep {
  const Method& method;
  Model model;
  Tokens tokens;
  WorkFolder work;
  Stream source;  ///< empty without upstream correction
  std::deque<SweptSize> sizes;

  [[nodiscard]] const Context& context() const { return model.context; }
  [[nodiscard]] const Ranks& ranks() const { return model.context.ranks; }
  [[nodiscard]] bool upstream() const {
    return method.upstream && method.rounding == Rounding::Gptq;
  }
};

/// What a path's branches read in one stream, and what they add to.
struct PathInput {
  Tensor normed;
  Tensor sum;
  std::shared_ptr<const Routing> routing;
  Tensor pooled;          ///< H over all tokens, toward which an expert's is shrunk
  Correction correction;  ///< from all tokens, for every routed expert
};

struct PathWork {
  PathInput source;
  std::vector<PathInput> sizes;
  bool sum_is_stream = false;
  Tensor fold;
};

/// Rounds one branch or several routed experts at every size, and adds their outputs to the sums.
void round_branches(Sweep& sweep, const PathWork& path, std::span<const Branch> branches);

}  // namespace bitwright
