#pragma once

#include "model/fused.h"
#include "model/matmul.h"
#include "model/tokens.h"
#include "round/factor.h"
#include "source/role.h"

namespace bitwright {

/// Part of the least-squares fix for the error made upstream.
struct Correction {
  Tensor matrix;            ///< undefined for none
  bool of_outputs = false;  ///< it is added to the weights; otherwise they multiply it first
  at::ScalarType type = at::kFloat;  ///< of that product

  /// The weights to aim at.
  [[nodiscard]] Tensor apply(const Tensor& weights) const;
};

/// Whether a writer makes up for the stream's drift. An expert sees too few tokens, and a norm
/// between the writer and the stream would rescale what it made up for.
constexpr bool takes_drift(Role writer, bool adds_to_stream) {
  return writer.expert < 0 && adds_to_stream;
}

/// Sums over tokens for one stage of the rounding sweep, in which z is the quantized model's input,
/// x the source's, and d the token's weight.
class StageSums {
 public:
  /// `correct` turns on the sums for upstream correction.
  StageSums(const Context& context, std::int64_t width, bool correct)
      : context_(context), hessian_(context, width), correct_(correct) {}

  /// For any stage.
  void add(const Tensor& x, const Tensor& z, const Tensor& weights);

  /// For a matrix that writes to the stream: `shortfall` is what its output lacks, drift included.
  void add_for_writer(const Tensor& shortfall, const Tensor& z, const Tensor& weights);

  /// A copy of the Hessian so far, undamped.
  Tensor hessian();

  /// Ends the sums, with the other ranks'. An expert's H is shrunk toward `pooled`, if defined.
  void factor(double tokens, const Tensor& pooled = {});

  [[nodiscard]] const InputFactor& input_factor() const { return *factor_; }
  [[nodiscard]] double tokens() const { return tokens_; }
  [[nodiscard]] float largest_input() const { return largest_; }
  [[nodiscard]] float input_reach() const { return reach_; }  ///< see reach_of

  [[nodiscard]] Correction correction() const {
    return {cross_, writer_, fast_type(context_.device)};
  }

 private:
  void accumulate(const Tensor& miss, const Tensor& z, const Tensor& weights);

  const Context& context_;
  Gram hessian_;
  Tensor cross_;  // sum of d miss z^T; after factor(), times H^-1
  std::unique_ptr<InputFactor> factor_;
  bool correct_;
  bool writer_ = false;
  double tokens_ = 0;
  float largest_ = 0;
  float reach_ = 0;
};

/// `largest`, which is x's largest element; or the largest sum of 16 or 32 adjacent channels, if
/// that is more and could be near FP16's limit.
float reach_of(const Tensor& x, float largest);

/// largest_element of a tensor with a row for each token, over every rank.
float largest_of_tokens(const Ranks& ranks, const Tensor& all);

}  // namespace bitwright
