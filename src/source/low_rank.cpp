#include "source/low_rank.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.h"

namespace bitwright {
namespace {

// Rows and columns taken at once, so that both factors' parts stay in the cache.
constexpr std::int64_t kTile = 512;

// Ranks summed in one pass over a row. A tile is padded with zeros to a multiple of it.
constexpr std::int64_t kRanksAtOnce = 4;

/// Entries (first, k) to (first + count - 1, k) of a factor, for each k in turn.
std::vector<float> load_tile(const LowRankFactor& factor, std::int64_t first, std::int64_t count,
                             std::int64_t rank) {
  std::vector<float> tile((rank + kRanksAtOnce - 1) / kRanksAtOnce * kRanksAtOnce * count);
  if (factor.tensor == nullptr) {
    std::fill_n(tile.begin(), rank * count, 1.0F);
    return tile;
  }
  const FloatType type = to_float_type(factor.tensor->dtype).value_or(FloatType::F32);
  const auto load = [&](std::int64_t i, std::int64_t k, std::span<float> values) {
    const std::int64_t element = factor.from(first + i).first + k * factor.rank_step;
    load_floats(type, factor.tensor->bytes.subspan(element * byte_width(type)), values);
  };
  if (factor.step == 1) {
    for (std::int64_t k = 0; k < rank; ++k) load(0, k, std::span(tile).subspan(k * count, count));
  } else {
    std::vector<float> line((rank - 1) * factor.rank_step + 1);
    for (std::int64_t i = 0; i < count; ++i) {
      load(i, 0, line);
      for (std::int64_t k = 0; k < rank; ++k) tile[k * count + i] = line[k * factor.rank_step];
    }
  }
  if (!std::ranges::all_of(tile, [](float value) { return std::isfinite(value); })) {
    refuse("{} holds a NaN or an infinity; the adapter is damaged", factor.tensor->name);
  }
  return tile;
}

/// Adds to `row` the rows of `tile`, weighted by every `stride`-th of `weights`.
void add_mixture(std::span<float> row, std::span<const float> tile, const float* weights,
                 std::int64_t stride) {
  const std::int64_t n = std::ssize(row);
  for (; !tile.empty(); tile = tile.subspan(kRanksAtOnce * n)) {
    const float a = weights[0];
    const float b = weights[stride];
    const float c = weights[2 * stride];
    const float d = weights[3 * stride];
    for (std::int64_t j = 0; j < n; ++j) {
      row[j] += a * tile[j] + b * tile[n + j] + c * tile[2 * n + j] + d * tile[3 * n + j];
    }
    if (std::ssize(tile) > kRanksAtOnce * n) weights += kRanksAtOnce * stride;
  }
}

LowRankFactor in_piece(LowRankFactor factor, std::int64_t piece) {
  factor.first += piece * factor.piece_step;
  return factor;
}

}  // namespace

void LowRank::add_to(std::span<float> values, std::int64_t width, std::int64_t first_row,
                     std::int64_t piece) const {
  if (rank == 0) return;
  const std::int64_t height = std::ssize(values) / width;
  for (std::int64_t top = 0; top < height; top += kTile) {
    const std::int64_t count = std::min(kTile, height - top);
    std::vector<float> left = load_tile(in_piece(rows, piece), first_row + top, count, rank);
    for (float& value : left) value *= scale;
    for (std::int64_t col = 0; col < width; col += kTile) {
      const std::int64_t length = std::min(kTile, width - col);
      const std::vector<float> right = load_tile(in_piece(cols, piece), col, length, rank);
      for (std::int64_t i = 0; i < count; ++i) {
        add_mixture(values.subspan((top + i) * width + col, length), right, &left[i], count);
      }
    }
  }
  for (const StoredTensor* tensor : {rows.tensor, cols.tensor}) {
    if (tensor != nullptr) release_pages(tensor->bytes);
  }
}

}  // namespace bitwright
