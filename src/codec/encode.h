#pragma once

#include <cstdint>
#include <span>

#include "base/share.h"
#include "codec/quantized.h"

namespace bitwright {

struct ColumnFeedback;
struct GroupFeedback;
struct RowFeedback;

inline constexpr int kMostGridTries = 9;

/// Everything but the weights that decides how they are rounded. The default is stock rounding.
struct EncodeOptions {
  bool search = false;                ///< search each group's grid, instead of spanning its range
  std::span<const float> importance;  ///< a weight for each column's error; empty if equal
  const ColumnFeedback* columns = nullptr;  ///< error feedback along each row
  const GroupFeedback* groups = nullptr;    ///< takes its place for a codec with a codebook
  const RowFeedback* rows = nullptr;        ///< error feedback between tiles of rows
  bool refit = false;                       ///< needs `columns`
  float largest = 0;  ///< the largest magnitude that shares a global scale; 0 for these weights'
  Share share;        ///< of the blocks of rows; the others' results are left zero
  /// The stored neighbours to try for each scale and offset, if more than the usual few. It counts
  /// from five bits up, where each is a fresh draw of the errors.
  int grid_tries = 0;
  /// One column holds much of the importance, so a grid that hits it is worth all the tries.
  bool lopsided = false;
  const EncodeOptions* rotated = nullptr;  ///< has the columns' statistics for a rotated codec

  [[nodiscard]] int tries_for(const Codec& codec) const {
    if (lopsided) return kMostGridTries;
    return codec.bits >= 5 ? grid_tries : 0;
  }
};

float largest_magnitude(std::span<const float> values);

/// Quantized::global_scale, for weights that reach `largest`.
float global_scale_for(const Codec& codec, float largest);

/// Rows in their own order, in enough blocks to keep so many workers busy.
RowFeedback independent_rows(std::int64_t rows, int workers);

/// Fails unless `codec` can take such rows under these options.
void require_encodable(const Codec& codec, std::int64_t cols, const EncodeOptions& options);

/// Rounds a row-major matrix on all threads. The result does not depend on their number.
/// For a codec with a rotation, the weights must have had it. Throws InputError if a scale
/// overflows its stored type.
Quantized encode(const Codec& codec, std::span<const float> weights, std::int64_t cols,
                 const EncodeOptions& options = {});

}  // namespace bitwright
