#pragma once

#include "round/factor.h"
#include "traced/lanes.h"

namespace bitwright {

/// An error like that of rounding one use's matrix, on the probed windows. It is large enough to
/// stand out from the products' own noise, and small enough for its KL to go with its energy.
class Noise {
 public:
  Noise(const Lanes& lanes, const llama::Stage& stage, const llama::Use& use,
        const std::vector<Codec>& menu, const Method& method);

  /// Rounds a few of a slice's rows to each codec under `factor`, and mixes what their errors make
  /// of the inputs of `rows` into all the outputs, `shift` lanes on.
  void add_to_product(std::int64_t slice, const InputFactor& factor, Rows rows, std::int64_t shift);

  /// The same for the head, whose outputs are never computed, and without rounded inputs. Returns
  /// each row's energy of noise, for a row of weights of length 1.
  Tensor energies_at_head(const InputFactor& factor, Rows rows);

  /// Rounds the rows of a table that were looked up, `shift` lanes on.
  void add_to_lookup(Rows rows, std::int64_t shift);

  /// Each codec's KL, given that of this noise. Infinite for one that cannot hold the matrix.
  [[nodiscard]] std::vector<double> damage(double kl) const;

 private:
  struct Moved {
    Tensor values;   // [rows, errors], with a mean energy like the noise's for a row of length 1
    Tensor lengths;  // of the matrix's rows
    Tensor sample;   // the rows that were rounded
  };

  Moved move(std::int64_t slice, const InputFactor& factor, Rows rows);
  void count_input_errors(const Moved& moved, Rows rows);
  [[nodiscard]] std::uint64_t key(std::int64_t slice) const;

  const Lanes& lanes_;
  const llama::Stage& stage_;
  const llama::Use& use_;
  const std::vector<Codec>& menu_;
  const Method& method_;
  std::vector<bool> holds_;
  Tensor energies_;  // float64 on the CPU: each codec's so far, and then the noise's
};

}  // namespace bitwright
