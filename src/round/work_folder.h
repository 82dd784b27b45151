#pragma once

#include <optional>

#include "base/files.h"
#include "model/device.h"
#include "source/role.h"

namespace bitwright {

/// What one sweep leaves for a later one.
enum class Kept : std::uint8_t {
  Stream,        ///< a block's input, under its key
  TokenWeights,  ///< [tokens], under a stage's first reader
  Fold,          ///< [channels], under the norm or matrix that produces them
  OutputBlocks,  ///< diagonal blocks of the Fisher matrix G, bfloat16 [rows, block]
  Hessian,       ///< H of a table, which no later sweep can rebuild
};

/// Tensors kept in a folder, one file each.
class WorkFolder {
 public:
  WorkFolder(const Context& context, fs::path folder)
      : context_(context), folder_(std::move(folder)) {}

  /// As `type`, if that is given.
  void save(Kept what, Role role, const Tensor& tensor,
            std::optional<at::ScalarType> type = {}) const;
  [[nodiscard]] bool has(Kept what, Role role) const;

  /// One extent of `shape` may be -1.
  [[nodiscard]] Tensor load(Kept what, Role role, at::IntArrayRef shape = {-1},
                            at::ScalarType type = at::kFloat) const;
  /// The same for a tensor with a row for each token.
  [[nodiscard]] Tensor load_tokens(Kept what, Role role, at::IntArrayRef shape,
                                   at::ScalarType type) const;

  void remove(Kept what, Role role) const;

 private:
  [[nodiscard]] fs::path path_of(Kept what, Role role) const;

  const Context& context_;
  fs::path folder_;
};

}  // namespace bitwright
