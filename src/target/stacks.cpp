#include "target/stacks.h"

namespace bitwright {

std::vector<std::int64_t> TensorSlot::axes(Role role) const {
  if (is_vector(role)) return {shape.size()};
  if (unit_axis == 1) return {shape.rows, 1, shape.cols};
  if (unit_axis == 2) return {shape.rows, shape.cols, 1};
  if (slices == 0) return {shape.rows, shape.cols};
  return {slices, shape.rows / slices, shape.cols};
}

bool same_axes(std::vector<std::int64_t> a, std::vector<std::int64_t> b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

TensorSlot stacked_slot(Role role, Shape shape, const Architecture& model) {
  if (role.expert >= 0) {
    return {.shape = {model.experts.count * shape.rows, shape.cols},
            .first_row = role.expert * shape.rows,
            .slices = model.experts.count};
  }
  const bool by_head = role.kind == Kind::KeyUp || role.kind == Kind::ValueUp;
  return {.shape = shape, .slices = by_head ? model.heads : 0};
}

std::vector<std::vector<Role>> stacked_units(const Source& source) {
  std::vector<std::vector<Role>> units;
  for (const auto& [role, tensor] : source.tensors()) {
    if (!is_matrix(role)) continue;
    if (role.expert <= 0) units.emplace_back();  // the other experts follow the first
    units.back().push_back(role);
  }
  return units;
}

}  // namespace bitwright
