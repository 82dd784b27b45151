#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/sweep.h"

namespace bitwright::kernels {

/// Adjacent weights that are rounded together, as one word of eight or two of four.
inline constexpr int kOctet = 8;
/// The widest group of a codebook type.
inline constexpr int kWordGroup = 32;
/// Costs order as their bits do, so with a word's index in these, one minimum finds both.
inline constexpr std::uint32_t kWordIndexBits = 2047;

/// How a word becomes levels.
enum class Spelling : std::uint8_t {
  AnySigns,    ///< it gives their magnitudes
  EvenSigns,   ///< the same, with an even count of minus signs in each octet
  OctetShift,  ///< it has signs, and kWordShift is added to each octet or taken from it
  GroupShift,  ///< the same for each group
};
inline constexpr float kWordShift = 0.125F;

/// The words that adjacent levels may spell.
struct Codebook {
  int width = 0;  ///< of a word: 4 or 8
  Spelling spelling = Spelling::AnySigns;
  std::vector<float> digits;  ///< rising: 8 of them in words of 4, and 3 in words of 8
  std::vector<float> words;   ///< [at most 2048][width]
  float strength = 0;         ///< the root of their mean square
  float reach = 0;            ///< the level that a group's peak should not pass by far
  /// Each half of each word as a number whose digits, lowest first, are places in `digits`.
  std::vector<std::array<std::uint8_t, 2>> halves;
};

/// One group of a tile, part of the way through a sweep. Its cost is the sum of pivots[j] x r[j]^2,
/// where r = pull + (I + feedback) e for the errors e.
struct WordProblem {
  std::span<const float> weights;  ///< [columns][16]
  std::span<const float> pull;     ///< [columns][16]: the feedback from earlier groups
  MatrixView feedback;             ///< read only below its diagonal
  std::span<const float> pivots;
};

/// Rounds the group under each of `tried` [tries][16], and keeps each row's best.
void round_to_words(const Codebook& book, const WordProblem& problem, std::span<const float> tried,
                    std::span<float> scales, std::span<float> levels);

}  // namespace bitwright::kernels
