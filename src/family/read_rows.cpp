#include "family/read_rows.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace bitwright {
namespace {

// Stored rows turned at once: they fill one cache line of each row of the result.
constexpr std::int64_t kBand = 16;

// Fills `values`, which has rows `cols` long, with the stored columns that start at index `first`.
void read_columns(const StoredMatrix& matrix, std::int64_t first, std::int64_t cols,
                  std::span<float> values) {
  const std::int64_t rows = std::ssize(values) / cols;
  std::vector<float> band(kBand * rows);
  for (std::int64_t col = 0; col < cols; col += kBand) {
    const std::int64_t count = std::min(kBand, cols - col);
    for (std::int64_t i = 0; i < count; ++i) {
      matrix.decode(first + (col + i) * matrix.shape.cols, std::span(band).subspan(i * rows, rows));
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t i = 0; i < count; ++i) values[row * cols + col + i] = band[i * rows + row];
    }
  }
  matrix.release(first, (cols - 1) * matrix.shape.cols + rows);
}

void read_piece(const Location& location, std::int64_t piece, std::int64_t first_row,
                std::span<float> values) {
  const StoredMatrix& matrix = location.matrix;
  const std::int64_t corner =
      (location.row + piece * location.stride) * matrix.shape.cols + location.column;
  if (location.transposed)
    return read_columns(matrix, corner + first_row, location.shape.cols, values);
  const std::int64_t first = corner + first_row * matrix.shape.cols;
  matrix.decode(first, values);
  matrix.release(first, std::ssize(values));
}

}  // namespace

void read_rows(const Location& location, std::int64_t first_row, std::span<float> values) {
  const auto [rows, cols] = location.shape;
  const std::int64_t count = std::ssize(values);
  if (first_row < 0 || count % cols != 0 || count / cols > rows - first_row) {
    fail("{} values from row {} are not whole rows of {}", count, first_row,
         location.matrix.tensor->name);
  }
  const std::int64_t piece_rows = rows / location.pieces;
  for (std::int64_t row = first_row; !values.empty();) {
    const std::int64_t within = row % piece_rows;
    const std::int64_t taken =
        std::min<std::int64_t>(piece_rows - within, std::ssize(values) / cols);
    read_piece(location, row / piece_rows, within, values.first(taken * cols));
    location.update.add_to(values.first(taken * cols), cols, within, row / piece_rows);
    values = values.subspan(taken * cols);
    row += taken;
  }
}

}  // namespace bitwright
