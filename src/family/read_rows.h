#pragma once

#include <cstdint>
#include <span>

#include "family/low_rank.h"
#include "family/stored_matrix.h"

namespace bitwright {

/// Where a role's values lie: in `pieces` equal rectangles of a stored matrix, `stride` rows apart.
/// The role's rows are those of each piece in turn or, if `transposed`, their columns.
struct Location {
  StoredMatrix matrix;
  Shape shape;              ///< of the role
  std::int64_t row = 0;     ///< the first piece's corner
  std::int64_t column = 0;  ///< 0 unless transposed: otherwise a piece has whole rows
  bool transposed = false;
  std::int64_t pieces = 1;
  std::int64_t stride = 0;
  LowRank update;  ///< in the role's rows and columns, within each piece
};

/// Fills `values` with whole rows from `first_row` on. Refuses a NaN or an infinity.
void read_rows(const Location& location, std::int64_t first_row, std::span<float> values);

}  // namespace bitwright
