#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "family/source.h"

namespace bitwright {

/// A `vision_config`, with the defaults of transformers resolved. Runtimes have others.
struct TowerSizes {
  std::string model_type;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t image = 0;  ///< the side of a picture, in pixels
  std::int64_t patch = 0;
  std::int64_t merge = 0;  ///< patches along the side of one of the decoder's tokens
  double norm_epsilon = 1e-6;
  std::string activation = "gelu_pytorch_tanh";
  std::vector<std::int64_t> tapped_layers;  ///< whose outputs also go to the decoder's first layers
};

/// `source` must have a wrapper.
TowerSizes read_tower_sizes(const Source& source);

/// Whether this is the weight of a linear layer that sees pictures and that runtimes can quantize.
bool is_projection(const TowerTensor& tensor);

/// Whether this belongs to a second tower, for sound.
bool is_for_audio(const TowerTensor& tensor);

}  // namespace bitwright
