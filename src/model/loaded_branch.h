#pragma once

#include "model/model.h"

namespace bitwright {

using Parameters = std::map<Role, Tensor>;

/// Every tensor of a branch, in float32.
Parameters read_parameters(const Model& model, const Branch& branch);

/// Both [sequences, positions, heads, width].
struct KeysAndValues {
  Tensor keys;
  Tensor values;
};

/// One batch's rows of what a branch takes from an earlier layer, and of what it leaves for later
/// ones.
struct SideFlow {
  Tensor taken;
  Tensor left;
};

/// Watches, and may alter, what flows through a branch.
class Tap {
 public:
  virtual ~Tap() = default;

  /// What matrix `role` multiplies, given its input.
  virtual Tensor input(Role /*role*/, const Tensor& x) { return x; }
  virtual void output(Role /*role*/, const Tensor& /*x*/, const Tensor& /*y*/) {}

  /// What attention would read back from a runtime's cache of these keys and values.
  virtual KeysAndValues cache(int /*layer*/, KeysAndValues fresh) { return fresh; }
};

/// A branch with its weights in memory. Activations are [tokens, width] in the model's type.
class LoadedBranch {
 public:
  LoadedBranch(const Model& model, const Branch& branch, const Parameters& parameters);

  /// It may keep `values` themselves, as it may `parameters`.
  void set(Role role, const Tensor& values);
  [[nodiscard]] Tensor get(Role role) const;
  [[nodiscard]] const Matrix& matrix(Role role) const { return matrices_.at(role); }
  [[nodiscard]] bool has(Role role) const {
    return floats_.contains(role) || matrices_.contains(role);
  }
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] const Branch& branch() const { return branch_; }

  /// One matrix, with its bias.
  Tensor project(Role role, const Tensor& x, Tap& tap) const;

  /// Several, as one product as far as `tap` gives them the same input.
  std::vector<Tensor> project(std::span<const Role> roles, const Tensor& x, Tap& tap) const;

  /// Matrix::release for all of them, before something else needs the memory.
  void release() const;

  /// The input of a stage, from the normed stream `x` of sequences `length` long.
  /// `side` is needed if the branch takes or leaves anything.
  Tensor stage_input(std::size_t stage, const Tensor& x, std::int64_t length, Tap& tap,
                     SideFlow* side = nullptr) const;

  /// The input of the last stage.
  Tensor mixed(const Tensor& x, std::int64_t length, Tap& tap, SideFlow* side = nullptr) const {
    return stage_input(branch_.stages.size() - 1, x, length, tap, side);
  }

 private:
  const Model& model_;
  const Branch& branch_;
  Parameters floats_;
  std::map<Role, Matrix> matrices_;
};

/// One batch on its way through a branch: what a mixer's `forward` works with.
struct Pass {
  const LoadedBranch& loaded;
  const Tensor& x;      ///< the normed stream
  std::int64_t length;  ///< of each sequence
  Tap& tap;
  SideFlow* side;

  [[nodiscard]] const Model& model() const { return loaded.model(); }
  [[nodiscard]] bool has(Kind kind) const { return loaded.has(loaded.branch().role(kind)); }
  [[nodiscard]] Tensor get(Kind kind) const { return loaded.get(loaded.branch().role(kind)); }

  [[nodiscard]] Tensor project(Kind kind, const Tensor& input) const {
    return loaded.project(loaded.branch().role(kind), input, tap);
  }
  [[nodiscard]] Tensor project(Kind kind) const { return project(kind, x); }
  [[nodiscard]] std::vector<Tensor> project_all(const std::vector<Kind>& kinds) const;

  /// From [tokens, heads x width] to [sequences, positions, heads, width].
  [[nodiscard]] Tensor by_head(const Tensor& y, std::int64_t heads) const {
    return y.reshape({-1, length, heads, y.size(1) / heads});
  }
};

}  // namespace bitwright
