#pragma once

#include "base/ranks.h"
#include "codec/encode.h"
#include "codec/feedback.h"
#include "model/torch.h"
#include "round/method.h"

namespace bitwright {

/// How many equally weighted tokens these weights, with the other ranks', are worth:
/// (sum d)^2 / sum d^2.
double effective_tokens(const Ranks& ranks, const Tensor& token_weights);

/// The Hessian H of a stage's inputs, damped and Cholesky-factored for GPTQ.
class InputFactor {
 public:
  /// Raises the damping in a few steps if H will not factor, and then gives up feedback.
  /// Takes over `hessian`'s memory. Codecs that are only `compared` all take their columns in one
  /// order, which spares the second factoring.
  InputFactor(Tensor hessian, double tokens, std::span<const Codec> compared = {});

  /// False if H held nothing usable, so that columns are rounded independently.
  [[nodiscard]] bool informed() const { return informed_; }

  /// Whether H needed more than the usual damping.
  [[nodiscard]] bool strained() const { return strained_; }

  /// The Cholesky pivots: the weight left on a column's error once later ones have made up for it.
  [[nodiscard]] const Tensor& pivots() const { return factors_.pivots; }

  /// rows H^-1, where H's diagonal has grown by the share `ridge`.
  [[nodiscard]] Tensor solve(const Tensor& rows, double ridge = 0) const;

  /// Options that take the steps of `method`. They point into this object, in the rounder's memory.
  /// H is factored again if one of `codecs` has a codebook, and again if one has a rotation.
  [[nodiscard]] EncodeOptions options(const Method& method,
                                      std::span<const Codec> codecs = {}) const;

 private:
  /// The Cholesky factors: H = (I + F)^T D (I + F), with H's axes in `order`.
  struct Factors {
    Tensor order;
    Tensor steps;     // the same, in 32 bits
    Tensor feedback;  // I + F; undefined if H would not factor
    Tensor pivots;    // D, in H's own order
  };

  /// Of the damped H under a rotation. Damping the rotated H would spread a loud channel's over
  /// all.
  InputFactor(const InputFactor& plain, const Rotation& rotation);

  [[nodiscard]] EncodeOptions own_options(const Method& method, bool has_codebook) const;
  [[nodiscard]] Factors factor(const Tensor& order, const Tensor& damping) const;
  bool try_factor(const Tensor& damping);
  [[nodiscard]] const GroupFeedback& by_groups() const;

  Tensor hessian_;
  bool grouped_;
  double unit_ = 1;  // hessian_ is H over this, its mean diagonal
  Factors factors_;
  ColumnFeedback columns_;
  mutable Factors group_factors_;
  mutable GroupFeedback groups_;
  mutable std::shared_ptr<const InputFactor> rotated_;
  mutable EncodeOptions rotated_options_;
  bool lopsided_ = false;
  bool informed_ = true;
  bool strained_ = false;
};

/// The width of G's diagonal blocks for a matrix of `rows` rows: about `wanted`, and even.
std::int64_t output_block_size(std::int64_t rows, std::int64_t wanted);

/// The Fisher matrix G of a matrix's outputs, Cholesky-factored for feedback between tiles of rows.
struct OutputFactor {
  RowFeedback rows;
  double gain = 1;  ///< the share of the damage that remains with this feedback
};

/// `blocks` is [rows, block]: G's diagonal blocks, one under another. Their lower halves are read.
OutputFactor factor_outputs(const Tensor& blocks, double tokens);

}  // namespace bitwright
