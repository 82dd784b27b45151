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

/// The rows that a Probe rounds to each codec.
constexpr std::int64_t probed_rows(const Method& method, bool of_expert) {
  return of_expert ? 16 : method.sampled_rows / 4;
}

}  // namespace bitwright
