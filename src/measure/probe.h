#pragma once

#include "codec/encode.h"
#include "model/matmul.h"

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

struct Tryout {
  std::vector<Codec> menu;
  Tensor rows;
  EncodeOptions options;
};

/// Rounds each one's rows x `fold` (if defined) to each of its codecs, all together, and unfolds
/// the errors.
std::vector<RoundingErrors> try_codecs(std::span<const Tryout> tryouts, const Tensor& fold,
                                       const Ranks& ranks = {});

/// The same for one.
RoundingErrors try_codecs(const std::vector<Codec>& menu, const Tensor& rows, const Tensor& fold,
                          const EncodeOptions& options, const Ranks& ranks = {});

/// Marks the codecs that overflow on the loudest row of `weights`, which a sample may miss.
void rule_out_overflow(const std::vector<Codec>& menu, const Tensor& weights, const Tensor& fold,
                       std::vector<bool>& holds);

/// Twice the KL that each distinct rounding of a matrix's inputs adds. Its errors are independent
/// between tokens and channels, so that is the sum of their squares times the gradient's.
class InputDamage {
 public:
  InputDamage(std::span<const Codec> menu, float largest_input);

  [[nodiscard]] bool empty() const { return sums_.empty(); }
  void add(const Tensor& x, const Tensor& at_input, double weight);
  [[nodiscard]] double of(const Codec& codec) const;

 private:
  float largest_input_;
  std::vector<std::pair<InputRounding, Tensor>> sums_;
};

/// Scores a matrix's codecs on held-out text. An error e in row r does the damage, for each
/// sequence, of the sum over tokens of g[r] e . x, squared. Few rows are rounded, but their errors
/// are like any row's, apart from its length. So each is tried in every row, which gives the damage
/// for a unit of energy in e . x, and codecs differ by their energy alone. Rounded inputs add their
/// own damage.
class Probe {
 public:
  /// `fisher` is the diagonal of G. `matrix` holds `weights`, for products.
  Probe(const Context& context, std::vector<Codec> menu, Tensor weights, Matrix matrix,
        const Tensor& fisher, std::int64_t rows, std::uint64_t key, float largest_input,
        std::int64_t sequences);

  /// What must be tried before the probe is used.
  [[nodiscard]] Tryout tryout(const EncodeOptions& options) const;
  void take(RoundingErrors tried, const Tensor& fold);

  /// `sequences` numbers each token's sequence, and `energy` is its weight in the errors' energy.
  void add(const Tensor& x, const Tensor& gradient, const Tensor& energy, const Tensor& sequences);

  /// This rank's part of the KL that each codec would add over the tokens. `gain` scales the
  /// weights' part.
  [[nodiscard]] std::vector<double> damage(const Ranks& ranks, double gain) const;

 private:
  at::ScalarType type_;
  std::vector<Codec> menu_;
  Tensor weights_;  // until the codecs have been tried
  Matrix matrix_;
  Tensor lengths_;    // of all rows
  RowSample sample_;  // whose weights average over rows by damage, for a row of length 1
  std::vector<bool> holds_;
  std::optional<Matrix> errors_;  // [codecs x sample, columns]
  Tensor signs_;                  // [sequences, errors]
  Tensor sums_;                   // [rows, errors]
  Tensor energies_;               // [errors]
  InputDamage inputs_;
};

}  // namespace bitwright
