#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "family/source.h"
#include "family/tensor_names.h"
#include "target/stacks.h"

namespace bitwright {

/// Where Qwen3.5 keeps its multi-token-prediction layers, outside the decoder.
inline constexpr std::string_view kMtpRoot = "mtp.";

/// Where a role's rows lie in a safetensors folder.
struct Place : TensorSlot {
  std::string name;  ///< of the tensor when it is not quantized

  std::string twin;  ///< another name under which the runtime needs the same tensor, if any
  float centre = 0;  ///< what is taken off each value

  /// The name without ".weight", under which a quantized matrix stores its tensors.
  [[nodiscard]] std::string module() const { return name.substr(0, name.rfind('.')); }
};

using Places = std::map<Role, Place>;

/// The tensors as mlx-lm names and stacks them. It has no place for multi-token-prediction layers.
Places mlx_places(const Source& source, const Placement& placement = {});

/// The tensors as the family's published checkpoints name and fuse them: those of the vision model
/// if the tower is kept, and otherwise those of its text-only form.
Places source_places(const Source& source);

/// Whether `name` is `prefix`, the number of a multi-token-prediction layer that the source's
/// checkpoint holds, a dot, and anything.
bool is_in_mtp_layer(std::string_view name, std::string_view prefix, const Source& source);

/// Whether `name` starts as `pattern` does, given a layer that shares another's cache and then 'k'
/// or 'v'. Published models hold those projections, and nothing reads them.
bool is_unused_by_sharing(std::string_view name, std::string_view pattern,
                          const Architecture& model);

}  // namespace bitwright
