#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/safetensors_writer.h"
#include "codec/compressed_pack.h"
#include "source/weights.h"

namespace bitwright {

/// The tensors of one quantized module.
struct ModuleLayout {
  TensorLayout codes;
  TensorLayout scales;
  std::optional<TensorLayout> zero_points;
  std::optional<TensorLayout> shape;  ///< rows and columns, which padded words do not tell
  std::optional<TensorLayout> global_scale;
  std::optional<TensorLayout> input_global_scale;

  [[nodiscard]] std::vector<TensorLayout> all() const;
};

ModuleLayout module_layout(const std::string& module, Shape shape, const Codec& codec,
                           Packing packing);

/// The scale of cached keys ('k') or values ('v'), beside the module of a layer's key projection.
std::string cache_scale_name(const std::string& key_module, char which);

}  // namespace bitwright
