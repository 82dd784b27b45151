#pragma once

#include "codec/encode.h"
#include "model/device.h"

namespace bitwright {

/// Rows drawn by importance, with the weights that make sums over them unbiased.
struct RowSample {
  Tensor rows;     ///< int64, rising
  Tensor weights;  ///< 1 / the chance of being drawn
};

/// Systematic sampling of about `count` distinct rows; every row has some chance. The sample is on
/// the device of `importance`.
RowSample sample_rows(const Tensor& importance, std::int64_t count, std::uint64_t key);

/// What each codec does to some rows of a matrix. Given `ranks`, they deal out the codecs.
struct RoundingErrors {
  Tensor errors;            ///< [codecs, rows, columns], in the source's basis
  std::vector<bool> holds;  ///< false where a codec overflows
};

/// Rounds `rows` x `fold` (if defined) to each codec, and unfolds the errors.
RoundingErrors try_codecs(const std::vector<Codec>& menu, const Tensor& rows, const Tensor& fold,
                          const EncodeOptions& options, const Ranks& ranks = {});

/// Marks the codecs that overflow on the loudest row of `weights`, which a sample may miss.
void rule_out_overflow(const std::vector<Codec>& menu, const Tensor& weights, const Tensor& fold,
                       std::vector<bool>& holds);

/// Scores a matrix's codecs on held-out text: for each sampled row and sequence, the sum over
/// tokens of g . E x, squared. Rounded inputs add the same sum for their own error.
class Probe {
 public:
  Probe(const Context& context, std::vector<Codec> menu, const Tensor& weights, RowSample sample,
        const Tensor& fold, const EncodeOptions& options, float largest_input,
        std::int64_t sequences);

  /// `sequences` numbers each token's sequence.
  void add(const Tensor& x, const Tensor& gradient, const Tensor& sequences);

  /// The KL that each codec would add, summed over the tokens. `gain` scales the weights' part.
  [[nodiscard]] std::vector<double> damage(double gain) const;

 private:
  std::vector<Codec> menu_;
  RowSample sample_;
  RoundingErrors tried_;
  Tensor sums_;     // [sequences, codecs, rows]
  Tensor weights_;  // kept only if some codec rounds its inputs
  float largest_input_;
  std::map<InputKind, Tensor> input_sums_;  // [sequences]
};

}  // namespace bitwright
