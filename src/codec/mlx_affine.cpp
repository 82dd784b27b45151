#include "codec/mlx_affine.h"

#include <fmt/format.h>

#include <algorithm>

#include "codec/small_floats.h"
#include "kernels/pack.h"

namespace bitwright {

Codec mlx_affine_codec(int bits, int group, FloatType scale_type) {
  return {.name = fmt::format("q{}g{}", bits, group),
          .bits = bits,
          .levels = {.low = 0, .high = static_cast<float>((1 << bits) - 1)},
          .group = group,
          .block = group,
          .scale_type = scale_type,
          .negative_scales = true,
          .offset = OffsetKind::Float};
}

std::vector<Codec> mlx_modes() {
  return {mxfp4_codec("mxfp4"), bare_nvfp4_codec("nvfp4"), mxfp8_codec("mxfp8")};
}

std::vector<Codec> mlx_codecs(FloatType scale_type) {
  std::vector<Codec> codecs;
  for (const int bits : kMlxWidths) {
    for (const int group : kMlxGroups) codecs.push_back(mlx_affine_codec(bits, group, scale_type));
  }
  return codecs;
}

MlxTensors<std::vector<std::byte>> pack_mlx_affine(const Quantized& quantized) {
  const Codec& codec = quantized.codec;
  MlxTensors<std::vector<std::byte>> tensors;
  tensors.weight.resize(quantized.codes.size() * codec.bits / 8);
  if (codec.has_byte_scales()) {
    std::vector<std::uint8_t> codes = quantized.codes;
    if (codec.bits == 4) std::ranges::transform(codes, codes.begin(), to_e2m1);
    pack_bit_stream(codes, codec.bits, tensors.weight);
    for (const float scale : quantized.scales) tensors.scales.push_back(scale_byte(codec, scale));
    return tensors;
  }
  tensors.scales.resize(quantized.scales.size() * byte_width(codec.scale_type));
  tensors.biases.resize(tensors.scales.size());
  pack_bit_stream(quantized.codes, codec.bits, tensors.weight);
  store_floats(codec.scale_type, quantized.scales, tensors.scales);
  store_floats(codec.scale_type, quantized.offsets, tensors.biases);
  return tensors;
}

Quantized unpack_mlx_affine(const Codec& codec, std::int64_t cols,
                            const MlxTensors<std::span<const std::byte>>& tensors) {
  const std::int64_t weights = std::ssize(tensors.weight) * 8 / codec.bits;
  Quantized quantized{.codec = codec, .rows = weights / cols, .cols = cols};
  quantized.codes.resize(weights);
  unpack_bit_stream(tensors.weight, codec.bits, quantized.codes);
  if (codec.has_byte_scales()) {
    const auto* scales = reinterpret_cast<const std::uint8_t*>(tensors.scales.data());
    return from_small_floats(codec, cols, quantized.codes, {scales, tensors.scales.size()});
  }
  quantized.scales.resize(weights / codec.group);
  quantized.offsets.resize(weights / codec.group);
  load_floats(codec.scale_type, tensors.scales, quantized.scales);
  load_floats(codec.scale_type, tensors.biases, quantized.offsets);
  return quantized;
}

}  // namespace bitwright
