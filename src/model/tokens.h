#pragma once

#include "base/windows.h"
#include "model/torch.h"

namespace bitwright {

/// Tokens that pass through a branch together: whole sequences of one part of the text.
struct Batch {
  int part = 0;
  std::int64_t length = 0;  ///< of each sequence
  std::int64_t first = 0;
  std::int64_t count = 0;

  /// This batch's rows of a tensor that has one row a token.
  [[nodiscard]] Tensor take(const Tensor& all) const { return all.narrow(0, first, count); }

  /// Adds `factor` x `values` to those rows.
  void add(const Tensor& all, const Tensor& values, double factor) const {
    take(all).add_(values.to(all.dtype()), factor);
  }
};

/// The text of a pass: one or more parts, end to end.
struct Tokens {
  explicit Tokens(std::initializer_list<const Windows*> parts);

  [[nodiscard]] std::int64_t size() const { return ids.size(0); }

  Tensor ids;        ///< int64 [tokens]
  Tensor sequences;  ///< int64 [tokens]: the number of each token's sequence
  std::vector<Batch> batches;
};

}  // namespace bitwright
