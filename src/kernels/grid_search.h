#pragma once

#include <cstdint>
#include <span>

#include "kernels/tile.h"

namespace bitwright::kernels {

/// A tile whose grids are to be fitted. A grid's error is sum of importance x (w - rounded w)^2.
struct GridProblem {
  Levels levels;
  std::span<const float> weights;     ///< [columns][16]
  std::span<const float> importance;  ///< [columns], all positive
  std::int64_t group = 0;             ///< the last group may be shorter
};

/// What a grid may do.
struct GridFreedom {
  bool offset = false;
  bool negative_scale = false;         ///< used only without an offset
  bool reach_zero_from_above = false;  ///< the lowest level may not be above zero
  bool reach_zero_from_below = false;  ///< the highest level may not be below zero
};

/// Grids that span each group's range, as real numbers.
void span_grids(const GridProblem& problem, GridFreedom freedom, std::span<float> scales,
                std::span<float> offsets);

/// The best of many clipped ranges, each improved by least squares, as real numbers.
void search_grids(const GridProblem& problem, GridFreedom freedom, std::span<float> scales,
                  std::span<float> offsets);

/// Storable values to try, each [candidates][groups][16].
struct GridCandidates {
  std::span<const float> scales;
  std::span<const float> offsets;
  bool offsets_in_scales = false;  ///< multiply each offset by the scale that it is paired with
};

/// The pair of candidates with the least error in each group; the first pair on a tie.
void choose_grids(const GridProblem& problem, const GridCandidates& candidates,
                  std::span<float> scales, std::span<float> offsets, std::span<float> errors);

}  // namespace bitwright::kernels
