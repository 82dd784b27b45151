#include "family/tiled_heads.h"

#include <algorithm>

namespace bitwright {
namespace {

/// An axis that ends with one stretch for each value head.
struct HeadAxis {
  const Delta* delta;
  std::int64_t start;
  std::int64_t stretch;

  /// The stored index of a tiled one.
  [[nodiscard]] std::int64_t stored(std::int64_t index) const {
    if (index < start) return index;
    const std::int64_t tiled = (index - start) / stretch;
    const std::int64_t head = tiled % delta->key_heads * (delta->value_heads / delta->key_heads) +
                              tiled / delta->key_heads;
    return index + (head - tiled) * stretch;
  }
};

void tile_rows(const Location& location, const HeadAxis& axis, std::int64_t row,
               std::span<float> values) {
  const std::int64_t cols = location.shape.cols;
  while (!values.empty()) {
    const std::int64_t run =
        row < axis.start ? axis.start - row : axis.stretch - (row - axis.start) % axis.stretch;
    const auto part = values.first(std::min<std::int64_t>(run * cols, std::ssize(values)));
    read_rows(location, axis.stored(row), part);
    values = values.subspan(part.size());
    row += run;
  }
}

void tile_columns(const Location& location, const HeadAxis& axis, std::int64_t first_row,
                  std::span<float> values) {
  const std::int64_t cols = location.shape.cols;
  read_rows(location, first_row, values);
  for (; !values.empty(); values = values.subspan(cols)) {
    const std::vector<float> stored(values.begin(), values.begin() + cols);
    for (std::int64_t col = 0; col < cols; col += axis.stretch) {
      std::copy_n(&stored[axis.stored(col)], axis.stretch, &values[col]);
    }
  }
}

}  // namespace

void read_tiled_rows(const Location& location, Role role, const Delta& delta,
                     std::int64_t first_row, std::span<float> values) {
  const HeadAxis heads{&delta, 0, 1};
  const HeadAxis channels{&delta, 0, delta.value_width};
  const HeadAxis after_keys{&delta, 2 * delta.key_channels(), delta.value_width};
  switch (role.kind) {
    case Kind::DeltaInput:
    case Kind::DeltaConvolution: return tile_rows(location, after_keys, first_row, values);
    case Kind::DeltaGate: return tile_rows(location, channels, first_row, values);
    case Kind::DeltaBeta:
    case Kind::DeltaAlpha: return tile_rows(location, heads, first_row, values);
    case Kind::DeltaDecay:
    case Kind::DeltaStep: return tile_columns(location, heads, first_row, values);
    case Kind::DeltaOutput: return tile_columns(location, channels, first_row, values);
    default: return read_rows(location, first_row, values);
  }
}

}  // namespace bitwright
