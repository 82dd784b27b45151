#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/float_types.h"
#include "kernels/levels.h"

namespace bitwright {

namespace kernels {
struct Codebook;
}
struct Rotation;

/// How a group's scale is stored.
enum class ScaleKind : std::uint8_t {
  Float,     ///< one `scale_type` value
  Nested,    ///< an integer in [step_low, step_high], times a `scale_type` value for each block
  E4m3,      ///< an FP8 value, divided by one float32 for the tensor
  BareE4m3,  ///< an FP8 value
  E8m0,      ///< a power of two
};

/// How a group's offset is stored.
enum class OffsetKind : std::uint8_t {
  None,
  Float,      ///< one `scale_type` value
  Nested,     ///< minus an integer in [0, step_high], times a `scale_type` value for each block
  ZeroPoint,  ///< minus the scale, times an integer level
};

/// How the runtime rounds a layer's inputs before it multiplies.
enum class InputKind : std::uint8_t {
  Float,
  Int8In32,  ///< llama.cpp on a CPU, in blocks of so many channels
  Int8In256,
  Int8PerToken,
  Fp8PerToken,
  Fp8PerGroup,  ///< groups of 128 channels
  Nvfp4,        ///< groups of 16 under a calibrated global scale
};

struct InputRounding {
  InputKind kind = InputKind::Float;
  float global_scale = 1;                    ///< Nvfp4 only: 448 x 6 / the largest input seen
  std::shared_ptr<const Rotation> rotation;  ///< which comes before the rounding

  bool operator==(const InputRounding&) const = default;
};

/// A number format: each weight is scale x level[code] + offset, constant within a group.
struct Codec {
  std::string name;
  int bits = 0;  ///< the width of a code, without its share of the scales

  /// Set for float formats, which use none of the fields below.
  std::optional<FloatType> plain;

  Levels levels;
  int group = 0;       ///< columns that share a scale; 0 for the whole row. The last may be short
  int group_rows = 1;  ///< rows that share it: 1, or a multiple of 16
  int block = 1;       ///< a row's length must be a multiple of this
  ScaleKind scale = ScaleKind::Float;
  FloatType scale_type = FloatType::F16;
  bool negative_scales = false;  ///< whether the runtime accepts them
  int step_low = 0;
  int step_high = 0;
  OffsetKind offset = OffsetKind::None;
  InputKind inputs = InputKind::Float;

  /// Set if adjacent levels must spell one of its words. The steps are then odd.
  const kernels::Codebook* codebook = nullptr;

  /// Set if rows are stored under this transform, which the runtime then applies to their inputs.
  std::shared_ptr<const Rotation> rotation;

  bool is_new = false;  ///< runtimes that are still in wide use refuse it

  /// One float32 for the tensor, which depends on its largest weight.
  [[nodiscard]] bool has_global_scale() const { return scale == ScaleKind::E4m3; }

  /// A float for each block, of which its groups' scales are multiples.
  [[nodiscard]] bool has_block_scales() const { return scale == ScaleKind::Nested; }

  /// Whether each group's scale is a byte, and its codes are small floats.
  [[nodiscard]] bool has_byte_scales() const {
    return scale == ScaleKind::E8m0 || scale == ScaleKind::BareE4m3;
  }

  [[nodiscard]] bool is_mxfp4() const { return scale == ScaleKind::E8m0 && bits == 4; }

  [[nodiscard]] bool has_offsets() const { return offset != OffsetKind::None; }
  [[nodiscard]] bool is_integer() const { return !plain && levels.kind == Levels::Kind::Integer; }

  /// Whether its inputs are rounded for the sake of the scheme, and not as all of a format's are.
  [[nodiscard]] bool quantizes_inputs() const { return inputs >= InputKind::Int8PerToken; }

  /// Whether the runtime rounds inputs by a scale that calibration must find.
  [[nodiscard]] bool needs_input_range() const { return inputs == InputKind::Nvfp4; }

  [[nodiscard]] std::int64_t group_width(std::int64_t cols) const {
    return group == 0 ? cols : group;
  }
  [[nodiscard]] std::int64_t groups_in_row(std::int64_t cols) const {
    return (cols + group_width(cols) - 1) / group_width(cols);
  }
};

/// Unquantized storage, named "f32", "f16" or "bf16".
inline Codec float_codec(FloatType type) {
  const char* half = type == FloatType::F16 ? "f16" : "bf16";
  return {
      .name = type == FloatType::F32 ? "f32" : half, .bits = 8 * byte_width(type), .plain = type};
}

}  // namespace bitwright
