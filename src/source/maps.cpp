#include "source/maps.h"

#include <cmath>

namespace bitwright {

RowMap::RowMap(std::int64_t rows, const std::function<std::int64_t(std::int64_t)>& stored_row) {
  std::vector<std::int64_t> listed(rows);
  for (std::int64_t row = 0; row < rows; ++row) listed[row] = stored_row(row);
  listed_ = std::make_shared<const std::vector<std::int64_t>>(std::move(listed));
}

RowMap RowMap::strided(std::int64_t rows, std::int64_t first, std::int64_t run,
                       std::int64_t stride) {
  return {rows, [=](std::int64_t row) { return first + row / run * stride + row % run; }};
}

RowMap RowMap::shifted(std::int64_t rows) const {
  RowMap moved = *this;
  moved.first_ += rows;
  return moved;
}

void RowMap::for_each_run(
    std::int64_t first, std::int64_t count,
    const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& body) const {
  const std::int64_t end = first + count;
  for (std::int64_t row = first; row < end;) {
    std::int64_t run = is_contiguous() ? end - row : 1;
    while (row + run < end && (*this)(row + run) == (*this)(row) + run) ++run;
    body(row, (*this)(row), run);
    row += run;
  }
}

void ValueMap::to_stored(std::span<float> values) const {
  if (!rate && centre == 0 && scale == 1) return;
  for (float& value : values) value = rate ? -std::exp(value) : scale * value - centre;
}

void ValueMap::from_stored(std::span<float> values) const {
  if (!rate && centre == 0 && scale == 1) return;
  for (float& value : values) value = rate ? std::log(-value) : (value + centre) / scale;
}

}  // namespace bitwright
