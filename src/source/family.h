#pragma once

#include <string>
#include <string_view>

#include "source/blueprint.h"
#include "source/config.h"
#include "source/wrapper.h"

namespace bitwright {

struct Formats;

/// A kind of decoder, a kind of vision model, or both. Each is a file of src/family/.
struct Family {
  std::string_view title;  ///< for people
  std::string_view name;   ///< the decoder's model_type; empty if it only wraps others' decoders
  Blueprint (*read)(const Config& config) = nullptr;
  const Wrapper* wrapper = nullptr;
  const Formats* formats = nullptr;
};

/// What a config.json describes.
struct Identity {
  const Family* decoder = nullptr;
  const Family* outer = nullptr;  ///< the vision model around the decoder, if there is one
  /// Set if that one is unknown. Its decoder is read if it is all that is stored, and otherwise
  /// this is the refusal.
  std::string stranger;
};

/// Refuses an unknown family.
using Identify = Identity (*)(const Config& whole);

}  // namespace bitwright
