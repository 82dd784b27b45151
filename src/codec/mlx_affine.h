#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/quantized.h"

namespace bitwright {

inline constexpr std::array kMlxWidths{2, 3, 4, 5, 6, 8};
inline constexpr std::array kMlxGroups{32, 64, 128};

/// Unsigned codes under a free scale and offset, named like "q4g64".
Codec mlx_affine_codec(int bits, int group, FloatType scale_type);

/// Every width with every group.
std::vector<Codec> mlx_codecs(FloatType scale_type);

/// MLX's other modes, each under its own name. They have no `biases`.
std::vector<Codec> mlx_modes();

/// The same rows of a module's three tensors. `weight` is one bit stream, lowest bit first.
template <class Bytes>
struct MlxTensors {
  Bytes weight;
  Bytes scales;
  Bytes biases;
};

MlxTensors<std::vector<std::byte>> pack_mlx_affine(const Quantized& quantized);

Quantized unpack_mlx_affine(const Codec& codec, std::int64_t cols,
                            const MlxTensors<std::span<const std::byte>>& tensors);

}  // namespace bitwright
