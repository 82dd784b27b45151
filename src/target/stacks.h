#pragma once

// GGUF and MLX hold one projection of all a layer's routed experts in one tensor, and the two
// halves of latent attention's up projection as one matrix for each head.

#include <cstdint>
#include <vector>

#include "codec/codec.h"
#include "family/source.h"

namespace bitwright {

/// Where a role's rows lie in the tensor that holds them.
struct TensorSlot {
  Shape shape;  ///< of that whole tensor, with all but its last axis counted as rows
  std::int64_t first_row = 0;
  std::int64_t slices = 0;  ///< the length of its outermost axis, if it has three

  int unit_axis = 0;  ///< where a convolution has an axis of length 1; 0 if there is none

  /// The whole tensor's axes, outermost first.
  [[nodiscard]] std::vector<std::int64_t> axes(Role role) const;
};

/// Whether two tensors have the same axes, apart from those of length 1.
bool same_axes(std::vector<std::int64_t> a, std::vector<std::int64_t> b);

/// `shape` is the role's own.
TensorSlot stacked_slot(Role role, Shape shape, const Architecture& model);

/// The matrices of each stacked tensor.
std::vector<std::vector<Role>> stacked_units(const Source& source);

/// KeyUp multiplies queries, whose statistics we do not collect, so it keeps at least 8 bits.
constexpr bool is_wide_enough(Role role, const Codec& codec) {
  return role.kind != Kind::KeyUp || codec.bits >= 8;
}

}  // namespace bitwright
