#pragma once

#include <future>

#include "model/matmul.h"
#include "source/architecture.h"
#include "source/weights.h"

namespace bitwright {

/// A model that stays on disk, where it runs, and the type in which it is multiplied.
struct Model {
  const Context& context;
  const Architecture& architecture;
  const Weights& weights;
  at::ScalarType type = at::kFloat;
  Precision precision = Precision::Full;  ///< of the products with its matrices
  /// Matrices on their way from the disk; `read` takes each one once.
  mutable std::map<Role, std::shared_future<std::map<Role, Tensor>>> coming;

  /// Starts to read `roles` into the CPU's memory, on another thread.
  void read_ahead(const std::vector<Role>& roles) const;

  /// A matrix or a 1-D vector, in float32.
  [[nodiscard]] Tensor read(Role role) const;

  /// Undefined if there is no role.
  [[nodiscard]] Tensor read_if(const std::optional<Role>& role) const {
    return role ? read(*role) : Tensor();
  }

  /// Calls `body` with successive rows of a table too large to hold, in float32.
  void for_each_slab(Role role,
                     const std::function<void(std::int64_t first, const Tensor& rows)>& body) const;

  /// The matrix that turns the last hidden state into logits.
  [[nodiscard]] Role head() const { return weights.has(kHead) ? kHead : kEmbedding; }

  /// RMS norm over the last axis, computed in float32 and returned as `type`. An `epsilon` of 0 is
  /// the model's.
  [[nodiscard]] Tensor normalize(const Tensor& x, const Tensor& weight, double epsilon = 0) const;

  /// For ids and coefficients [tokens, k]: the sum over k of coefficient x the table's row.
  [[nodiscard]] Tensor mix_rows(Role table, const Tensor& ids, const Tensor& coefficients) const;

  /// The residual stream before the first layer, float32 [tokens, hidden].
  [[nodiscard]] Tensor embed(const Tensor& ids) const;

  /// Room for the logits of as many of `tokens` as should be held at once.
  [[nodiscard]] Tensor logits_buffer(std::int64_t tokens) const;

  /// Float32 [tokens, vocabulary], from the normed last hidden state.
  void logits(const Tensor& hidden, const Tensor& out) const;
};

/// `weights`, multiplied in the device's fast type.
Model fast_model(const Context& context, const Architecture& architecture, const Weights& weights);

}  // namespace bitwright
