#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace bitwright {

/// GPTQ: how a row's columns make up for each other's errors under the Hessian H. With H's axes
/// in `order`, H = (I + F)^T D (I + F) for a diagonal D and a strictly lower triangular F.
struct ColumnFeedback {
  std::span<const std::int32_t> order;  ///< the column that each step rounds
  const float* feedback = nullptr;      ///< F, [steps][steps]
  const float* hessian = nullptr;       ///< H in the matrix's own order; needed only to refit
};

/// The same in an order that keeps each 32 adjacent columns together, as codebooks need.
struct GroupFeedback {
  std::span<const std::int32_t> order;
  const float* feedback = nullptr;
  std::span<const float> pivots;  ///< D, in the matrix's own order
};

/// The same between tiles of rows, under the outputs' Fisher matrix G. Blocks are independent.
struct RowFeedback {
  struct Block {
    std::vector<std::int32_t> order;  ///< rows of the matrix; each 16 in turn make a tile
    /// [tiles][order.size()][16]: the share of each earlier row's error that a tile's row takes on
    std::vector<float> feedback;
  };

  std::vector<Block> blocks;
};

}  // namespace bitwright
