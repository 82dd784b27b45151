#pragma once

#include "codec/grid_storage.h"

namespace bitwright {

/// Moving a group's scale by s and its offset by b, with its levels q fixed, changes the error by
/// s^2 q.Hq + 2 s b 1.Hq + b^2 1.H1 - 2 s q.He - 2 b 1.He.
struct Quadratic {
  float qq;
  float q1;
  float ones;
  float pull_q;
  float pull_1;

  [[nodiscard]] BITWRIGHT_HOST_DEVICE float change(float s, float b) const {
    return s * (s * qq + 2 * b * q1 - 2 * pull_q) + b * (b * ones - 2 * pull_1);
  }
};

/// The best storable grid; the present one if none is better.
BITWRIGHT_HOST_DEVICE Grid best_grid(const GridStorage& storage, Grid units, Grid now,
                                     const Quadratic& error) {
  // How far the offset moves with the scale: to its own optimum, with its zero point, or not at
  // all.
  const bool free_offset =
      storage.offset_kind == OffsetKind::Float || storage.offset_kind == OffsetKind::Nested;
  const float tied = now.scale == 0 ? 0 : now.offset / now.scale;
  const float slope = free_offset ? -error.q1 / error.ones : tied;
  const float curvature = error.qq + slope * (2 * error.q1 + slope * error.ones);
  if (!(curvature > 1e-4F * error.qq)) return now;
  const float ideal = now.scale + (error.pull_q + slope * error.pull_1) / curvature;

  Grid best = now;
  float least = 0;
  for (const float scale : std::array{now.scale, storage.scale(units, ideal, 0)}) {
    const float s = scale - now.scale;
    const float b = slope * s + (free_offset ? error.pull_1 / error.ones : 0);
    const float offset = storage.offset(units, {scale, now.offset + b}, 0);
    if (const float change = error.change(s, offset - now.offset); change < least) {
      least = change;
      best = {.scale = scale, .offset = offset};
    }
  }
  return best;
}

}  // namespace bitwright
