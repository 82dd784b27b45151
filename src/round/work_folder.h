#pragma once

#include <optional>

#include "base/files.h"
#include "model/device.h"
#include "source/role.h"

namespace bitwright {

/// What one sweep leaves for a later one.
enum class Kept : std::uint8_t {
  Stream,        ///< a block's input, under its key
  Output,        ///< of a writer in the source, for the statistics' tokens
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

  /// Rows of such a tensor from `first` on. They are saved in order.
  void save_rows(Kept what, Role role, std::int64_t first, const Tensor& rows) const;
  [[nodiscard]] Tensor load_rows(Kept what, Role role, std::int64_t first, at::IntArrayRef shape,
                                 at::ScalarType type) const;

  void remove(Kept what, Role role) const;

 private:
  [[nodiscard]] fs::path path_of(Kept what, Role role) const;

  const Context& context_;
  fs::path folder_;
};

}  // namespace bitwright
