#include "codec/codebook_tile.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "codec/feedback.h"
#include "kernels/codebook.h"

namespace bitwright {
namespace {

using kernels::kTileRows;
using Lanes = std::array<float, kTileRows>;

constexpr float kLoudestStep = 26;  // of 31, which leaves room to try larger scales
constexpr float kPeakReached = 0.9F;
constexpr std::array kStretches{1.0F, 0.9F, 1.1F, 0.8F, 1.2F};

// A scale under which the group is about as strong as a word, and its peak not far out of reach.
Lanes guess_scales(const Codec& codec, std::span<const float> weights,
                   std::span<const float> importance) {
  Lanes squares{};
  Lanes peaks{};
  for (std::size_t j = 0; j < importance.size(); ++j) {
    for (std::int64_t lane = 0; lane < kTileRows; ++lane) {
      const float weight = weights[j * kTileRows + lane];
      squares[lane] += importance[j] * weight * weight;
      peaks[lane] = std::max(peaks[lane], std::abs(weight));
    }
  }
  const float total = std::reduce(importance.begin(), importance.end());
  for (std::int64_t lane = 0; lane < kTileRows; ++lane) {
    peaks[lane] = std::max(kPeakReached * peaks[lane] / codec.levels.high,
                           std::sqrt(squares[lane] / total) / codec.codebook->strength);
  }
  return peaks;
}

class CodebookSweep {
 public:
  CodebookSweep(const Codec& codec, const EncodeOptions& options, std::span<const float> weights,
                TileGrid& grid, std::span<float> levels)
      : codec_(codec),
        options_(options),
        weights_(weights),
        grid_(grid),
        levels_(levels),
        errors_(options.groups == nullptr ? 0 : weights.size()) {}

  void run() {
    fit_blocks();
    for (std::int64_t step = 0; step < cols_; step += codec_.group) round_group(step);
  }

 private:
  template <class T>
  [[nodiscard]] std::span<T> group_of(std::span<T> tile, std::int64_t first) const {
    return tile.subspan(first * kTileRows, codec_.group * kTileRows);
  }

  [[nodiscard]] std::span<const float> importance(std::int64_t column) const {
    const GroupFeedback* groups = options_.groups;
    return (groups == nullptr ? options_.importance : groups->pivots).subspan(column, codec_.group);
  }

  void fit_blocks() {
    std::ranges::fill(grid_.block_scales, 0);
    for (std::int64_t column = 0; column < cols_; column += codec_.group) {
      const Lanes guess = guess_scales(codec_, group_of(weights_, column), importance(column));
      float* units = &grid_.block_scales[column / codec_.block * kTileRows];
      for (std::int64_t lane = 0; lane < kTileRows; ++lane)
        units[lane] = std::max(units[lane], guess[lane] / kLoudestStep);
    }
    for (float& unit : grid_.block_scales) {
      if (!grid_.storage.holds(unit)) refuse_scales(codec_);
      unit = stored_float(codec_.scale_type, unit, 0);
    }
  }

  // A scale is an odd multiple of its block's.
  void choose_tries(std::int64_t column, const Lanes& guess) {
    const float* units = &grid_.block_scales[column / codec_.block * kTileRows];
    tried_.clear();
    for (const float stretch :
         std::span(kStretches).first(options_.search ? kStretches.size() : 1)) {
      for (std::int64_t lane = 0; lane < kTileRows; ++lane) {
        const float steps = units[lane] == 0 ? 0 : stretch * guess[lane] / units[lane];
        tried_.push_back(units[lane] * (2 * nearest_integer((steps - 1) / 2, 0, 15) + 1));
      }
    }
  }

  void round_group(std::int64_t step) {
    static constexpr std::array<float, kernels::kWordGroup> kNoFeedback{};
    const GroupFeedback* groups = options_.groups;
    const std::int64_t width = codec_.group;
    const std::int64_t column = groups == nullptr ? step : groups->order[step];
    const std::span weights = group_of(weights_, column);
    kernels::MatrixView within{.data = kNoFeedback.data(), .rows = width, .cols = width};
    pull_.assign(weights.size(), 0);
    if (groups != nullptr) {
      const float* rows = groups->feedback + step * cols_;
      kernels::multiply_add({.data = rows, .rows = width, .cols = step, .stride = cols_},
                            errors_.data(), pull_.data());
      within = {.data = rows + step, .rows = width, .cols = width, .stride = cols_};
    }
    aim_.resize(weights.size());
    std::ranges::transform(weights, pull_, aim_.begin(), std::plus());
    choose_tries(column, guess_scales(codec_, aim_, importance(column)));

    const std::int64_t at = column / width * kTileRows;
    const std::span scales = std::span(grid_.scales).subspan(at, kTileRows);
    kernels::round_to_words(
        *codec_.codebook,
        {.weights = weights, .pull = pull_, .feedback = within, .pivots = importance(column)},
        tried_, scales, group_of(levels_, column));
    if (groups == nullptr) return;
    kernels::TileGrids own = grid_.view();
    own.scales = scales;
    kernels::rounding_errors(own, weights, group_of(levels_, column),
                             group_of(std::span(errors_), step));
  }

  const Codec& codec_;
  const EncodeOptions& options_;
  std::span<const float> weights_;
  TileGrid& grid_;
  std::span<float> levels_;
  std::int64_t cols_ = std::ssize(weights_) / kTileRows;
  TileVector errors_;  // by step
  TileVector pull_;
  TileVector aim_;
  TileVector tried_;
};

}  // namespace

void round_codebook_tile(const Codec& codec, const EncodeOptions& options,
                         std::span<const float> weights, TileGrid& grid, std::span<float> levels) {
  CodebookSweep(codec, options, weights, grid, levels).run();
}

}  // namespace bitwright
