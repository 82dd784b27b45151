#include "source/read_rows.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace bitwright {
namespace {

// Stored rows turned at once: they fill one cache line of each row of the result.
constexpr std::int64_t kBand = 16;

// Fills `values` with the stored columns of a piece's rows from `first_row` on.
void read_transposed(const Location& location, std::int64_t piece, std::int64_t first_row,
                     std::span<float> values) {
  const StoredMatrix& matrix = location.matrix;
  const std::int64_t cols = location.shape.cols;
  const std::int64_t rows = std::ssize(values) / cols;
  const std::int64_t low = location.rows(first_row);
  const std::int64_t reach = location.rows(first_row + rows - 1) + 1 - low;
  const std::int64_t first = (location.corner + piece * location.stride) * matrix.shape.cols + low;
  std::vector<float> band(kBand * reach);
  for (std::int64_t col = 0; col < cols; col += kBand) {
    const std::int64_t count = std::min(kBand, cols - col);
    for (std::int64_t i = 0; i < count; ++i) {
      matrix.decode(first + (col + i) * matrix.shape.cols,
                    std::span(band).subspan(i * reach, reach));
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t at = location.rows(first_row + row) - low;
      for (std::int64_t i = 0; i < count; ++i) values[row * cols + col + i] = band[i * reach + at];
    }
  }
  matrix.release(first, (cols - 1) * matrix.shape.cols + reach);
}

void read_upright(const Location& location, std::int64_t first_row, std::span<float> values) {
  const std::int64_t cols = location.matrix.shape.cols;
  std::int64_t low = location.rows(first_row);
  std::int64_t end = low;
  if (std::ssize(values) == cols) location.matrix.fetch(low * cols, cols);  // a table's lookup
  location.rows.for_each_run(first_row, std::ssize(values) / cols,
                             [&](std::int64_t row, std::int64_t stored, std::int64_t rows) {
                               location.matrix.decode(
                                   stored * cols,
                                   values.subspan((row - first_row) * cols, rows * cols));
                               low = std::min(low, stored);
                               end = std::max(end, stored + rows);
                             });
  location.matrix.release(low * cols, (end - low) * cols);
}

// `values` have whole stored rows.
void read_piece(const Location& location, std::int64_t piece, std::int64_t first_row,
                std::int64_t cols, std::span<float> values) {
  if (location.transposed) {
    read_transposed(location, piece, first_row, values);
  } else {
    read_upright(location, first_row, values);
  }
  if (location.update.rank == 0) return;
  location.update_rows.for_each_run(first_row, std::ssize(values) / cols,
                                    [&](std::int64_t row, std::int64_t own, std::int64_t rows) {
                                      location.update.add_to(
                                          values.subspan((row - first_row) * cols, rows * cols),
                                          cols, own, piece);
                                    });
}

void read_columns(const Location& location, std::int64_t first_row, std::span<float> values) {
  const std::int64_t cols = location.shape.cols;
  std::vector<float> stored(location.matrix.shape.cols);
  for (; !values.empty(); values = values.subspan(cols)) {
    read_piece(location, 0, first_row++, std::ssize(stored), stored);
    for (std::int64_t col = 0; col < cols; ++col) values[col] = stored[location.columns(col)];
  }
}

}  // namespace

void read_rows(const Location& location, std::int64_t first_row, std::span<float> values) {
  const auto [rows, cols] = location.shape;
  const std::int64_t count = std::ssize(values);
  if (first_row < 0 || count % cols != 0 || count / cols > rows - first_row) {
    fail("{} values from row {} are not whole rows of {}", count, first_row,
         location.matrix.tensor->name);
  }
  if (!location.columns.is_contiguous()) return read_columns(location, first_row, values);
  const std::int64_t piece_rows = rows / location.pieces;
  for (std::int64_t row = first_row; !values.empty();) {
    const std::int64_t within = row % piece_rows;
    const std::int64_t taken =
        std::min<std::int64_t>(piece_rows - within, std::ssize(values) / cols);
    read_piece(location, row / piece_rows, within, cols, values.first(taken * cols));
    values = values.subspan(taken * cols);
    row += taken;
  }
}

void fetch_rows(const Location& location) {
  const std::int64_t width = location.matrix.shape.cols;
  const auto fetch = [&](std::int64_t stored, std::int64_t rows) {
    location.matrix.fetch(stored * width, rows * width);
  };
  if (location.transposed) {
    return fetch(location.corner, (location.pieces - 1) * location.stride + location.shape.cols);
  }
  location.rows.for_each_run(
      0, location.shape.rows,
      [&](std::int64_t /*row*/, std::int64_t stored, std::int64_t rows) { fetch(stored, rows); });
}

}  // namespace bitwright
