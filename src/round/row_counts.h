#pragma once

#include "round/method.h"

// How many of a matrix's rows are taken together. An expert has few tokens to fill its blocks of G,
// and shares its unit's sample with its siblings.
namespace bitwright {

inline constexpr std::int64_t kExpertRowBlock = 128;

/// The rows that feed error to each other.
constexpr std::int64_t row_block(const Method& method, bool of_expert) {
  return of_expert ? kExpertRowBlock : method.row_block;
}

/// The rows that a Probe rounds: `many` to its yardstick, and `few` to each codec.
struct ProbedRows {
  std::int64_t many = 0;
  std::int64_t few = 0;
};

constexpr ProbedRows probed_rows(const Method& method, bool of_expert) {
  return of_expert ? ProbedRows{16, 16}
                   : ProbedRows{2 * method.sampled_rows, method.sampled_rows / 4};
}

}  // namespace bitwright
