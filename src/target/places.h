#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "codec/codec.h"
#include "source/source.h"

namespace bitwright {

/// Where and how a format stores one role. Roles with one name share a tensor, and so a type.
struct Place {
  std::string name;  ///< of the tensor when it is not quantized
  std::string twin;  ///< another name under which the runtime needs the same tensor, if any
  /// A format gives these among the role's own rows or, if `interleaved`, among those of all that
  /// share an expert's part of the tensor. place_roles makes them the whole tensor's.
  RowMap rows;
  bool interleaved = false;
  ValueMap values;
  std::int64_t slices = 0;  ///< the length of an outer axis that cuts up the rows, if there is one
  int unit_axis = 0;        ///< where a convolution has an axis of length 1; 0 if there is none
  bool transposed = false;  ///< each slice is stored as [columns, rows]; only floats can be

  Shape shape;  ///< of the whole tensor, with all but its last axis as rows; a vector is a column
  std::int64_t rows_before = 0;  ///< those of the roles that come first in it
  bool vector = false;

  /// The whole tensor's axes, outermost first.
  [[nodiscard]] std::vector<std::int64_t> axes() const;

  /// Calls `body` with each stretch of a matrix's whole rows that is stored in one piece. The
  /// elements of the stretch lie `step` apart among those rows, from `first` on.
  void for_each_stretch(
      std::int64_t first_row, std::int64_t count,
      const std::function<void(std::int64_t stored, std::int64_t length, std::int64_t first,
                               std::int64_t step)>& body) const;

  /// The name without ".weight", under which a quantized matrix stores its tensors.
  [[nodiscard]] std::string module() const { return name.substr(0, name.rfind('.')); }
};

using Places = std::map<Role, Place>;

/// Joins the roles to which `place_of` gives one name, expert by expert. Those without a name are
/// left out.
Places place_roles(const Source& source, const std::function<Place(Role)>& place_of);

/// A role's shape as a Place counts it.
Shape stored_shape(Role role, Shape shape);

/// The matrices of each tensor.
std::vector<std::vector<Role>> sharers(const Places& places);

/// Whether two tensors have the same axes, apart from those of length 1.
bool same_axes(std::vector<std::int64_t> a, std::vector<std::int64_t> b);

/// GGUF and MLX hold each half of latent attention's up projection as one matrix for each head.
std::int64_t head_slices(Role role, const Architecture& model);

/// KeyUp multiplies queries, whose statistics we do not collect, so it keeps at least 8 bits.
constexpr bool is_wide_enough(Role role, const Codec& codec) {
  return role.kind != Kind::KeyUp || codec.bits >= 8;
}

}  // namespace bitwright
