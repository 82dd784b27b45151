#include "codec/encode.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "codec/codebook_tile.h"
#include "codec/feedback.h"
#include "codec/refit.h"
#include "codec/tile_grid.h"
#include "kernels/rows.h"

namespace bitwright {
namespace {

using kernels::kTileRows;

// The rows of one tile. A short tile repeats its last row, which then gets the same result twice.
using TileRows = std::array<std::int64_t, kTileRows>;

void gather(std::span<const float> matrix, const TileRows& rows, TileVector& tile) {
  std::array<const float*, kTileRows> from{};
  for (int r = 0; r < kTileRows; ++r) from[r] = &matrix[rows[r] * (tile.size() / kTileRows)];
  kernels::gather_tile(from, tile);
}

void scatter(const TileVector& tile, const TileRows& rows, std::span<float> matrix) {
  if (tile.empty()) return;
  std::array<float*, kTileRows> to{};
  for (int r = 0; r < kTileRows; ++r) to[r] = &matrix[rows[r] * (tile.size() / kTileRows)];
  kernels::scatter_tile(tile, to);
}

// Rounds tiles of one matrix into `result`, reusing its buffers.
class TileEncoder {
 public:
  TileEncoder(std::span<const float> weights, const EncodeOptions& options, Quantized& result)
      : weights_(weights),
        options_(options),
        result_(result),
        grid_(result.codec, result.cols, result.global_scale, options.tries_for(result.codec)),
        target_(result.cols * kTileRows),
        levels_(target_.size()),
        scratch_(target_.size()) {}

  // Each tile aims at its own weights plus its share of the errors of the tiles before it.
  void encode_block(const RowFeedback::Block& block) {
    const std::int64_t size = std::ssize(block.order);
    const std::int64_t stride =
        size + kTileRows;  // not a power of two, which would thrash the cache
    const bool fed = !block.feedback.empty();
    TileVector errors(fed ? result_.cols * stride : 0);  // [columns][rows of the block]
    for (std::int64_t first = 0; first < size; first += kTileRows) {
      TileRows rows{};
      for (int r = 0; r < kTileRows; ++r) rows[r] = block.order[std::min(first + r, size - 1)];
      gather(weights_, rows, target_);
      if (fed) {
        kernels::multiply_add(
            {.data = errors.data(), .rows = result_.cols, .cols = first, .stride = stride},
            &block.feedback[first * size], target_.data());
      }
      round_tile(rows);
      store_tile(rows);
      if (fed) keep_errors(rows, &errors[first], stride);
    }
  }

 private:
  void round_tile(const TileRows& rows) {
    const Codec& codec = result_.codec;
    if (codec.codebook != nullptr)
      return round_codebook_tile(codec, options_, target_, grid_, levels_);
    if (codec.group_rows > 1) {
      gather(result_.scales, rows, grid_.scales);
    } else {
      grid_.fit({.levels = codec.levels,
                 .weights = target_,
                 .importance = options_.importance,
                 .group = codec.group_width(result_.cols)},
                options_.search);
    }
    const ColumnFeedback* columns = options_.columns;
    if (columns == nullptr) return kernels::round_plainly(grid_.view(), target_, levels_);
    kernels::round_with_feedback(grid_.view(), target_, columns->order, columns->feedback, levels_,
                                 scratch_);
    if (options_.refit) refit_tile(codec, columns->hessian, target_, grid_, levels_);
  }

  void store_tile(const TileRows& rows) {
    scatter(grid_.scales, rows, result_.scales);
    scatter(grid_.offsets, rows, result_.offsets);
    scatter(grid_.block_scales, rows, result_.block_scales);
    scatter(grid_.block_offsets, rows, result_.block_offsets);
    TileRows in_order{};
    std::iota(in_order.begin(), in_order.end(), 0);
    scatter(levels_, in_order, scratch_);
    const std::int64_t cols = result_.cols;
    for (int r = 0; r < kTileRows; ++r) {
      kernels::encode_levels(result_.codec.levels, std::span(scratch_).subspan(r * cols, cols),
                             std::span(result_.codes).subspan(rows[r] * cols, cols));
    }
  }

  void keep_errors(const TileRows& rows, float* errors, std::int64_t stride) {
    gather(weights_, rows, target_);
    kernels::rounding_errors(grid_.view(), target_, levels_, scratch_);
    for (std::int64_t c = 0; c < result_.cols; ++c) {
      std::copy_n(&scratch_[c * kTileRows], kTileRows, errors + c * stride);
    }
  }

  std::span<const float> weights_;
  const EncodeOptions& options_;
  Quantized& result_;
  TileGrid grid_;
  TileVector target_;
  TileVector levels_;
  TileVector scratch_;
};

std::vector<float> round_floats(const Codec& codec, FloatType type,
                                std::span<const float> weights) {
  std::vector<std::byte> stored(weights.size() * byte_width(type));
  std::vector<float> values(weights.size());
  store_floats(type, weights, stored);
  load_floats(type, stored, values);
  if (std::isinf(largest_magnitude(values))) refuse("its weights are too large for {}", codec.name);
  return values;
}

}  // namespace

float global_scale_for(const Codec& codec, float largest) {
  const bool has_one = codec.has_global_scale() && largest > 1e-30F;
  return has_one ? kE4m3Max * codec.levels.high / largest : 1;
}

float largest_magnitude(std::span<const float> values) {
  return kernels::largest_magnitude(std::ssize(values), {const_cast<float*>(values.data())});
}

RowFeedback independent_rows(std::int64_t rows, int workers) {
  const std::int64_t size = kTileRows * std::clamp<std::int64_t>(rows / 64 / workers, 1, 16);
  RowFeedback plain;
  for (std::int64_t first = 0; first < rows; first += size) {
    std::vector<std::int32_t> order(std::min(size, rows - first));
    std::iota(order.begin(), order.end(), first);
    plain.blocks.push_back({.order = std::move(order)});
  }
  return plain;
}

void require_encodable(const Codec& codec, std::int64_t cols, const EncodeOptions& options) {
  if (cols % codec.block != 0) fail("{} cannot hold rows of {} weights", codec.name, cols);
  if (codec.codebook != nullptr && options.columns != nullptr && options.groups == nullptr)
    fail("{} needs its feedback in groups", codec.name);
}

Quantized encode(const Codec& codec, std::span<const float> weights, std::int64_t cols,
                 const EncodeOptions& options) {
  Quantized result{.codec = codec, .rows = std::ssize(weights) / cols, .cols = cols};
  if (codec.plain) {
    result.values = round_floats(codec, *codec.plain, weights);
    return result;
  }
  require_encodable(codec, cols, options);

  const std::vector<float> equal(cols, 1);
  EncodeOptions resolved = options;
  if (resolved.importance.empty()) resolved.importance = equal;
  if (codec.has_global_scale() && options.largest == 0)
    resolved.largest = largest_magnitude(weights);
  result.global_scale = global_scale_for(codec, resolved.largest);
  result.codes.resize(weights.size());
  if (codec.group_rows > 1) {
    result.scales = fit_shared_scales(codec, weights, resolved.importance, options.search);
  }
  result.scales.resize(result.rows * codec.groups_in_row(cols));
  result.offsets.resize(result.scales.size());
  if (codec.has_block_scales()) {
    result.block_scales.resize(weights.size() / codec.block);
    result.block_offsets.resize(result.block_scales.size());
  }

  // Ranks must cut the same blocks, whatever their threads.
  const Share share = options.share;
  const RowFeedback plain = independent_rows(options.rows == nullptr ? result.rows : 0,
                                             share.count > 1 ? 8 * share.count : thread_count());
  const auto& blocks = (options.rows == nullptr ? plain : *options.rows).blocks;
  parallel_for(std::ssize(blocks), [&](std::int64_t block) {
    if (share.has(block)) TileEncoder(weights, resolved, result).encode_block(blocks[block]);
  });
  return result;
}

}  // namespace bitwright
