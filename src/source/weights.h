#pragma once

#include <cstdint>
#include <span>

#include "source/role.h"

namespace bitwright {

/// [outputs, inputs] of a matrix. A vector is one row.
struct Shape {
  std::int64_t rows = 0;
  std::int64_t cols = 0;

  [[nodiscard]] std::int64_t size() const { return rows * cols; }
  bool operator==(const Shape&) const = default;
};

/// A model's tensors as float32, in transformers' order of rows, whatever file holds them. A norm's
/// weight is what it multiplies by.
class Weights {
 public:
  virtual ~Weights() = default;

  [[nodiscard]] virtual bool has(Role role) const = 0;
  [[nodiscard]] virtual Shape shape(Role role) const = 0;

  /// The delta rule's value heads come by key head, as in transformers. If they are tiled, as in
  /// llama.cpp, value head v belongs to key head v mod key_heads instead.
  [[nodiscard]] virtual bool tiles_value_heads() const { return false; }

  /// Fills `values` with whole rows from `first_row` on, and releases the pages that it touched.
  /// Safe to call from several threads.
  virtual void read(Role role, std::int64_t first_row, std::span<float> values) const = 0;

  /// Has the disk start on a tensor that will soon be read. That takes none of our memory.
  virtual void prefetch(Role /*role*/) const {}
};

}  // namespace bitwright
