#include "codec/by_name.h"

#include "codec/compressed.h"
#include "codec/ggml.h"
#include "codec/mlx_affine.h"

namespace bitwright {

std::optional<Codec> codec_named(std::string_view name) {
  static const std::vector<Codec> kAll = [] {
    std::vector<Codec> all = compressed_codecs(FloatType::BF16);
    for (const Codec& codec : mlx_codecs(FloatType::BF16)) all.push_back(codec);
    for (const Codec& codec : ggml_codecs()) all.push_back(codec);
    for (const Codec& codec : mlx_modes()) all.push_back(codec);
    return all;
  }();
  for (const Codec& codec : kAll) {
    if (codec.name == name) return codec;
  }
  return std::nullopt;
}

}  // namespace bitwright
