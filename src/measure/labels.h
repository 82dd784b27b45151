#pragma once

#include "base/progress.h"
#include "model/model.h"

namespace bitwright {

/// A random gradient at the logits whose covariance is the Fisher matrix diag(p) - p p^T. It is the
/// signed sum of several labels drawn from p, half of them negated, which is less noisy than one
/// label and needs no second product with the head.
struct LogitGradient {
  Tensor ids;           ///< int64 [tokens, draws]
  Tensor coefficients;  ///< float32 [tokens, draws]; an id that repeats keeps one, the rest are 0
};

/// `hidden` is the normed last hidden state. A draw depends on the seed and its token's place
/// alone.
LogitGradient draw_logit_gradient(const Model& model, const Tensor& hidden, const Tensor& places,
                                  std::uint64_t seed, Progress& progress);

/// Random signs in `hidden`'s shape, for a model whose output is that state itself.
Tensor draw_isotropic_gradient(const Context& context, const Tensor& hidden, const Tensor& places,
                               std::uint64_t seed);

}  // namespace bitwright
