#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "family/source.h"
#include "target/stacks.h"

namespace bitwright {

/// What mlx-vlm puts before the names of mlx-lm.
inline constexpr std::string_view kWrapperPrefix = "language_model.";

/// Where a role's rows lie in a safetensors folder.
struct Place : Slot {
  std::string name;  ///< of the tensor when it is not quantized

  /// The name without ".weight", under which a quantized matrix stores its tensors.
  [[nodiscard]] std::string module() const { return name.substr(0, name.rfind('.')); }
};

using Places = std::map<Role, Place>;

/// The tensors as mlx-lm names and stacks them, after `prefix`. It has no place for
/// multi-token-prediction layers.
Places mlx_places(const Source& source, std::string_view prefix = "");

/// The tensors as the family's published checkpoints name and fuse them.
Places source_places(const Source& source);

/// Without kWrapperPrefix, and the "model." that a checkpoint with no head may leave out.
std::string_view base_name(std::string_view name);

/// Whether `name` is `prefix`, the number of a multi-token-prediction layer that the source's
/// checkpoint holds, a dot, and anything.
bool is_in_mtp_layer(std::string_view name, std::string_view prefix, const Source& source);

/// For ASCII names.
std::string lowercase(std::string_view text);

}  // namespace bitwright
