#include "codec/stretch.h"

#include <cmath>
#include <numeric>

#include "codec/grid_storage.h"
#include "codec/rotation.h"

namespace bitwright {
namespace {

// One step of a stored float must move the top level by at most an eighth of a level.
constexpr int kSpareBits = 3;

int significant_bits(FloatType type) {
  return type == FloatType::F32 ? 24 : type == FloatType::F16 ? 11 : 8;
}

// Stretches a stored float, and the values that are whole multiples of it.
void stretch_unit(FloatType type, float factor, float& unit, std::span<float> multiples) {
  const float stretched = stored_float(type, unit * factor, 0);
  if (stretched == unit || stretched == 0) return;
  for (float& value : multiples) value = stretched * nearest_integer(value / unit, -256, 256);
  unit = stretched;
}

}  // namespace

std::int64_t cell_width(const Codec& codec, std::int64_t cols) {
  if (!codec.is_trainable()) return 0;
  if (codec.bits + kSpareBits > significant_bits(codec.scale_type)) return 0;
  const std::int64_t width = codec.has_block_scales() ? codec.block : codec.group_width(cols);
  return cols % width == 0 ? width : 0;
}

void stretch_cells(Quantized& quantized, std::span<const Stretch> factors) {
  const Codec& codec = quantized.codec;
  const FloatType type = codec.scale_type;
  const std::size_t groups = quantized.scales.size() / factors.size();
  for (std::size_t cell = 0; cell < factors.size(); ++cell) {
    const std::span scales = std::span(quantized.scales).subspan(cell * groups, groups);
    const std::span offsets = std::span(quantized.offsets).subspan(cell * groups, groups);
    const auto [on_scale, on_offset] = factors[cell];
    if (codec.has_block_scales()) {
      stretch_unit(type, on_scale, quantized.block_scales[cell], scales);
    } else {
      const bool follows = codec.offset == OffsetKind::ZeroPoint;
      stretch_unit(type, on_scale, scales[0], offsets.first(follows ? 1 : 0));
    }
    if (codec.offset == OffsetKind::Nested)
      stretch_unit(type, on_offset, quantized.block_offsets[cell], offsets);
    if (codec.offset == OffsetKind::Float) stretch_unit(type, on_offset, offsets[0], {});
  }
}

std::vector<Stretch> stretch_gradient(const Quantized& quantized,
                                      std::span<const float> at_weights) {
  const Codec& codec = quantized.codec;
  const std::int64_t width = codec.group_width(quantized.cols);
  const std::int64_t cell = cell_width(codec, quantized.cols);
  std::vector<float> weights(at_weights.size());
  decode_as_stored(quantized, weights);
  std::vector<float> rotated;
  if (codec.rotation) {
    rotated.assign(at_weights.begin(), at_weights.end());
    rotate(*codec.rotation, rotated, quantized.cols);
    at_weights = rotated;
  }
  std::vector<Stretch> gradient(weights.size() / cell);
  for (std::int64_t group = 0; group < std::ssize(quantized.scales); ++group) {
    const std::span own = at_weights.subspan(group * width, width);
    const float at_both =
        std::transform_reduce(own.begin(), own.end(), &weights[group * width], 0.0F);
    const float at_offset = codec.offset == OffsetKind::ZeroPoint
                                ? 0
                                : quantized.offsets[group] * std::reduce(own.begin(), own.end());
    Stretch& sum = gradient[group * width / cell];
    sum = {sum.scale + at_both - at_offset, sum.offset + at_offset};
  }
  return gradient;
}

}  // namespace bitwright
