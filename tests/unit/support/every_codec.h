#pragma once

#include <vector>

#include "codec/compressed.h"
#include "codec/ggml.h"
#include "codec/mlx_affine.h"
#include "codec/small_floats.h"

namespace bitwright {

/// Every codec of every format that rounds weights one by one.
inline std::vector<Codec> every_codec() {
  std::vector<Codec> codecs = compressed_codecs(FloatType::BF16);
  for (const Codec& codec : ggml_codecs()) {
    if (!codec.plain && codec.codebook == nullptr) codecs.push_back(codec);
  }
  for (const int bits : kMlxWidths) {
    for (const int group : kMlxGroups)
      codecs.push_back(mlx_affine_codec(bits, group, FloatType::BF16));
  }
  codecs.push_back(mxfp8_codec("mxfp8"));
  return codecs;
}

}  // namespace bitwright
