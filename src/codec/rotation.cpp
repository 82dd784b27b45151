#include "codec/rotation.h"

#include <algorithm>
#include <functional>

#include "base/random.h"
#include "kernels/rows.h"

namespace bitwright {
namespace {

void turn_signs(const Rotation& rotation, std::span<float> rows, std::int64_t cols) {
  for (auto row = rows.begin(); row != rows.end(); row += cols)
    std::transform(row, row + cols, rotation.signs.begin(), row, std::multiplies());
}

}  // namespace

Rotation make_rotation(std::int64_t block, std::int64_t longest_row) {
  Rotation rotation{block, std::vector<float>(longest_row)};
  std::uint64_t column = 0;
  for (float& sign : rotation.signs) sign = keyed_bits({column++}) % 2 == 0 ? 1 : -1;
  return rotation;
}

void rotate(const Rotation& rotation, std::span<float> rows, std::int64_t cols) {
  turn_signs(rotation, rows, cols);
  kernels::hadamard(rows, rotation.block);
}

void unrotate(const Rotation& rotation, std::span<float> rows, std::int64_t cols) {
  kernels::hadamard(rows, rotation.block);
  turn_signs(rotation, rows, cols);
}

}  // namespace bitwright
