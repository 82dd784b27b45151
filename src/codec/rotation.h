#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace bitwright {

/// x -> H D x, where D turns some signs and H is the Hadamard transform of each block. It is
/// orthogonal, so a product is unchanged if both the rows and the inputs have it.
struct Rotation {
  static constexpr std::int64_t kLeastBlock = 16;

  std::int64_t block = 0;
  std::vector<float> signs;  ///< by column, for at least the longest row
};

/// With fixed random signs, which keep a constant part of the inputs from piling up in one channel.
Rotation make_rotation(std::int64_t block, std::int64_t longest_row);

/// Both take whole rows of `cols`, which the block must divide.
void rotate(const Rotation& rotation, std::span<float> rows, std::int64_t cols);
void unrotate(const Rotation& rotation, std::span<float> rows, std::int64_t cols);

}  // namespace bitwright
