#include "codec/codebook_tile.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "codec/feedback.h"
#include "codec/word_scales.h"
#include "kernels/codebook.h"

namespace bitwright {
namespace {

using kernels::kStretchColumns;
using kernels::kTileRows;
using Lanes = std::array<float, kTileRows>;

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
    peaks[lane] = guess_word_scale(squares[lane] / total, peaks[lane], codec.codebook->strength,
                                   codec.codebook->reach);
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
        errors_(weights.size()) {}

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
        units[lane] = std::max(units[lane], word_unit(guess[lane], codec_.step_high));
    }
    for (float& unit : grid_.block_scales) {
      if (!grid_.storage.holds(unit)) throw scales_refusal(codec_);
      unit = stored_float(codec_.scale_type, unit, 0);
    }
  }

  void choose_tries(std::int64_t column, const Lanes& guess) {
    const float* units = &grid_.block_scales[column / codec_.block * kTileRows];
    tried_.clear();
    for (int k = 0; k < (options_.search ? kWordScaleTries : 1); ++k) {
      for (std::int64_t lane = 0; lane < kTileRows; ++lane)
        tried_.push_back(word_scale_to_try(units[lane], codec_.step_high, guess[lane], k));
    }
  }

  void round_group(std::int64_t step) {
    static constexpr std::array<float, kernels::kWordGroup> kNoFeedback{};
    const GroupFeedback* groups = options_.groups;
    const std::int64_t width = codec_.group;
    const std::int64_t column = groups == nullptr ? step : groups->order[step];
    const std::span weights = group_of(weights_, column);
    kernels::MatrixView within{.data = kNoFeedback.data(), .rows = width, .cols = width};
    const std::span pull = group_of(std::span(errors_), step);
    if (groups != nullptr) {
      const float* rows = groups->feedback + step * cols_;
      const std::int64_t start = step / kStretchColumns * kStretchColumns;
      if (step == start) {
        kernels::multiply_add({rows, std::min(kStretchColumns, cols_ - start), start, cols_},
                              errors_.data(), pull.data());
      }
      kernels::multiply_add({rows + start, width, step - start, cols_}, &errors_[start * kTileRows],
                            pull.data());
      within = {.data = rows + step, .rows = width, .cols = width, .stride = cols_};
    }
    aim_.resize(weights.size());
    std::ranges::transform(weights, pull, aim_.begin(), std::plus());
    choose_tries(column, guess_scales(codec_, aim_, importance(column)));

    const std::int64_t at = column / width * kTileRows;
    const std::span scales = std::span(grid_.scales).subspan(at, kTileRows);
    kernels::round_to_words(
        *codec_.codebook,
        {.weights = weights, .pull = pull, .feedback = within, .pivots = importance(column)},
        tried_, scales, group_of(levels_, column));
    if (groups == nullptr) return;
    kernels::TileGrids own = grid_.view();
    own.scales = scales;
    kernels::rounding_errors(own, weights, group_of(levels_, column), pull);
  }

  const Codec& codec_;
  const EncodeOptions& options_;
  std::span<const float> weights_;
  TileGrid& grid_;
  std::span<float> levels_;
  std::int64_t cols_ = std::ssize(weights_) / kTileRows;
  TileVector errors_;  // by step; until a step is taken, the feedback that reaches it
  TileVector aim_;
  TileVector tried_;
};

}  // namespace

void round_codebook_tile(const Codec& codec, const EncodeOptions& options,
                         std::span<const float> weights, TileGrid& grid, std::span<float> levels) {
  CodebookSweep(codec, options, weights, grid, levels).run();
}

}  // namespace bitwright
