#include "round/rotated.h"

namespace bitwright {
namespace {

// A GPU multiplies each block by the transform's matrix, which is symmetric.
Tensor hadamard_blocks(const Tensor& rows, std::int64_t block) {
  const Tensor matrix = at::eye(block);
  rotate({block, std::vector<float>(block, 1)}, elements(matrix), block);
  return rows.reshape({-1, block}).mm(matrix.to(rows.device())).view(rows.sizes());
}

Tensor signs_for(const Rotation& rotation, const Tensor& rows) {
  return at::tensor(rotation.signs).narrow(0, 0, rows.size(1)).to(rows.device());
}

Tensor wide_copy(const Tensor& rows) { return at::empty(rows.sizes()).copy_(rows); }

}  // namespace

Tensor rotated(const Rotation& rotation, const Tensor& rows) {
  if (!rows.is_cpu()) return hadamard_blocks(rows * signs_for(rotation, rows), rotation.block);
  Tensor copy = wide_copy(rows);
  rotate(rotation, elements(copy), copy.size(1));
  return copy;
}

Tensor unrotated(const Rotation& rotation, const Tensor& rows) {
  if (!rows.is_cpu())
    return hadamard_blocks(rows.to(at::kFloat), rotation.block).mul_(signs_for(rotation, rows));
  Tensor copy = wide_copy(rows);
  unrotate(rotation, elements(copy), copy.size(1));
  return copy;
}

}  // namespace bitwright
