#pragma once

#include <cstdint>
#include <span>

#include "source/low_rank.h"
#include "source/maps.h"
#include "source/stored_matrix.h"

namespace bitwright {

/// Where a role's values lie in a stored matrix, or in a stack of them.
struct Location {
  StoredMatrix matrix;
  Shape shape;  ///< of the role
  RowMap rows;  ///< stored rows or, if `transposed`, stored columns

  /// A transposed role is `pieces` equal parts, whose stored rows start at `corner` and lie
  /// `stride` apart. `rows` holds within each.
  bool transposed = false;
  std::int64_t corner = 0;
  std::int64_t pieces = 1;
  std::int64_t stride = 0;

  LowRank update;      ///< an adapter's
  RowMap update_rows;  ///< its row for each of the role's, within a piece
  RowMap columns;      ///< the stored column of each of the role's, which may leave some out
};

/// Fills `values` with whole rows from `first_row` on. Refuses a NaN or an infinity.
void read_rows(const Location& location, std::int64_t first_row, std::span<float> values);

/// Starts to read all the stored rows that those lie in.
void fetch_rows(const Location& location);

}  // namespace bitwright
