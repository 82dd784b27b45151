#pragma once

#include <algorithm>
#include <array>

#include "codec/codec.h"
#include "kernels/grid_search.h"

// Which scales and offsets a codec can store, one group at a time.

namespace bitwright {

// Without a library call, which the baseline x86-64 target would make.
BITWRIGHT_HOST_DEVICE float nearest_integer(float value, float low, float high) {
  constexpr float kShifter = 0x1.8p23F;
  return (std::clamp(value, low, high) + kShifter) - kShifter;
}

BITWRIGHT_HOST_DEVICE float stored_multiple(float value, float unit, int away, int low, int high) {
  if (unit == 0) return 0;
  return unit * nearest_integer(value / unit + static_cast<float>(away), low, high);
}

// Moves a sign-and-magnitude code `away` places, without crossing zero or passing `largest`.
template <class Code>
BITWRIGHT_HOST_DEVICE Code step_code(Code code, int away, Code largest) {
  constexpr Code kSign = Code{1} << (8 * sizeof(Code) - 1);
  const std::int64_t magnitude = code & (kSign - 1);
  return (code & kSign) | static_cast<Code>(std::clamp<std::int64_t>(magnitude + away, 0, largest));
}

BITWRIGHT_HOST_DEVICE float stored_float(FloatType type, float value, int away) {
  if (type == FloatType::F32) return value;
  if (type == FloatType::BF16)
    return from_bf16(step_code<std::uint16_t>(to_bf16(value), away, 0x7F7F));
  return from_f16(step_code<std::uint16_t>(to_f16(value), away, 0x7BFF));
}

// MLX's own rule: start from the end that is farther from zero, and stretch to put zero on a level.
BITWRIGHT_HOST_DEVICE void anchor_like_mlx(const Levels& levels, float& scale, float& offset) {
  if (const float top = offset + scale * levels.high; std::abs(top) >= std::abs(offset)) {
    offset = top;
    scale = -scale;
  }
  const float steps = scale == 0 ? 0 : nearest_integer(offset / scale, -1e6F, 1e6F);
  if (steps != 0) scale = offset / steps;
}

/// A group's scale and offset; or, for a nested block, the units that they are multiples of.
struct Grid {
  float scale = 0;
  float offset = 0;
};

/// The numbers of a Codec, in a form that a GPU can take by value.
struct GridStorage {
  /// `tries` may ask for more neighbours than usual, of each scale and of each offset.
  GridStorage(const Codec& codec, float global, int tries = 0)
      : levels{.kind = codec.levels.kind, .low = codec.levels.low, .high = codec.levels.high},
        scale_kind(codec.scale),
        offset_kind(codec.offset),
        type(codec.scale_type),
        negative_scales(codec.negative_scales),
        step_low(codec.step_low),
        step_high(codec.step_high),
        global_scale(global) {
    const bool zero_point = codec.offset == OffsetKind::ZeroPoint;
    freedom = {.offset = codec.offset != OffsetKind::None,
               .negative_scale = codec.negative_scales,
               .reach_zero_from_above = zero_point || codec.offset == OffsetKind::Nested,
               .reach_zero_from_below = zero_point};
    // With many levels, each stored neighbour is a fresh draw of the errors, so more are worth
    // trying.
    const bool fine = codec.bits >= 6 && codec.offset == OffsetKind::Float;
    scale_tries = std::max(tries, freedom.offset && !fine ? 3 : 5);
    offset_tries = freedom.offset ? scale_tries : 1;
  }

  /// Whether a group's scale can be too large to store.
  [[nodiscard]] BITWRIGHT_HOST_DEVICE bool bounds_scales() const {
    return scale_kind == ScaleKind::Float || scale_kind == ScaleKind::BareE4m3;
  }

  /// Whether the stored type reaches as far as `value`.
  [[nodiscard]] BITWRIGHT_HOST_DEVICE bool holds(float value) const {
    if (scale_kind == ScaleKind::BareE4m3) return std::abs(value) <= kE4m3Max;
    return std::abs(value) <= (type == FloatType::F16 ? kF16Max : 3e38F);
  }

  /// The storable scale `away` places from the one nearest to `value`.
  [[nodiscard]] BITWRIGHT_HOST_DEVICE float scale(Grid units, float value, int away) const {
    if (!negative_scales) value = std::abs(value);
    switch (scale_kind) {
      case ScaleKind::Nested: return stored_multiple(value, units.scale, away, step_low, step_high);
      case ScaleKind::BareE4m3:
      case ScaleKind::E4m3:
        return from_e4m3(step_code<std::uint8_t>(to_e4m3(value * global_scale), away, 0x7E)) /
               global_scale;
      case ScaleKind::E8m0: {
        // Stock rounding lets the largest weight lie up to a third beyond FP4. FP8 has range to
        // spare.
        const float room = levels.kind == Levels::Kind::E4m3 ? 2 : 1.5F;
        return from_e8m0(
            static_cast<std::uint8_t>(std::clamp(to_e8m0(room * value) + away, 1, 252)));
      }
      case ScaleKind::Float: break;
    }
    return stored_float(type, value, away);
  }

  [[nodiscard]] BITWRIGHT_HOST_DEVICE float zero_point(Grid grid, int away) const {
    if (grid.scale == 0) return 0;
    return nearest_integer(-grid.offset / grid.scale + static_cast<float>(away), levels.low,
                           levels.high);
  }

  /// The same for `grid`'s offset, to go with its scale.
  [[nodiscard]] BITWRIGHT_HOST_DEVICE float offset(Grid units, Grid grid, int away) const {
    switch (offset_kind) {
      case OffsetKind::Float: return stored_float(type, grid.offset, away);
      case OffsetKind::Nested:
        return -stored_multiple(-grid.offset, units.offset, away, 0, step_high);
      case OffsetKind::ZeroPoint: return -grid.scale * zero_point(grid, away);
      case OffsetKind::None: break;
    }
    return 0;
  }

  /// Places to try around the nearest storable value: 0, -1, 1, 2, 3, -2, -3, 4, -4.
  BITWRIGHT_HOST_DEVICE static int neighbour(int k) {
    const std::array places{0, -1, 1, 2, 3, -2, -3, 4, -4};
    return places[k];
  }

  /// Offset `k` to try for `ideal`. With a zero point, it is in units of whichever scale is tried.
  [[nodiscard]] BITWRIGHT_HOST_DEVICE float offset_to_try(Grid units, Grid ideal, int k) const {
    return offset_kind == OffsetKind::ZeroPoint ? -zero_point(ideal, neighbour(k))
                                                : offset(units, ideal, neighbour(k));
  }

  /// What stock rounding stores for a grid that spans its group.
  [[nodiscard]] BITWRIGHT_HOST_DEVICE Grid nearest(Grid units, Grid grid) const {
    if (offset_kind == OffsetKind::Float && negative_scales)
      anchor_like_mlx(levels, grid.scale, grid.offset);
    grid.scale = scale(units, grid.scale, 0);
    return {.scale = grid.scale, .offset = offset(units, grid, 0)};
  }

  /// A block's largest scale takes the integer of largest magnitude, and so does its lowest offset.
  [[nodiscard]] BITWRIGHT_HOST_DEVICE Grid units_reaching(Grid units, Grid grid) const {
    const float unit = grid.scale * (1.0F / (step_low < 0 ? step_low : step_high));
    return {.scale = std::abs(unit) > std::abs(units.scale) ? unit : units.scale,
            .offset = std::max(units.offset, grid.offset * (-1.0F / step_high))};
  }

  Levels levels;  ///< without its table
  ScaleKind scale_kind;
  OffsetKind offset_kind;
  FloatType type;
  bool negative_scales;
  int step_low;
  int step_high;
  float global_scale;
  kernels::GridFreedom freedom;
  int scale_tries;
  int offset_tries;
};

}  // namespace bitwright
