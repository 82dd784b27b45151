#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "family/source.h"

namespace bitwright {

/// Where a role's rows lie in a safetensors folder.
struct Place {
  std::string name;  ///< of the tensor when it is not quantized
  Shape shape;       ///< of that whole tensor, which may hold other roles too
  std::int64_t first_row = 0;

  /// The name without ".weight", under which a quantized matrix stores its tensors.
  [[nodiscard]] std::string module() const { return name.substr(0, name.rfind('.')); }
};

using Places = std::map<Role, Place>;

/// One tensor for each role, under the names of transformers' Llama.
Places llama_places(const Source& source);

/// The tensors as the source's own class in transformers names and fuses them.
Places source_places(const Source& source);

/// Without the "model." that a checkpoint with no head may leave out.
std::string_view base_name(std::string_view name);

/// For ASCII names.
std::string lowercase(std::string_view text);

}  // namespace bitwright
