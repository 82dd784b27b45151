#pragma once

// llama.cpp's presets. bitwright never follows their choice of types, but people know sizes by
// their names, and the Hub and Ollama find files by them.

#include <string_view>

#include "target/target.h"

namespace bitwright::gguf {

struct Preset {
  std::string_view name;
  std::int64_t file_type = 0;  ///< for general.file_type
  std::string_view type;       ///< of the matrices that it has no rule for
  bool mixed = true;           ///< false if the name promises that one type
};

/// By name, in any letter case. Refuses any other, and lists the names.
const Preset& find_preset(std::string_view name);

/// The bytes that llama-quantize, given an imatrix, would spend on the source's matrices.
std::int64_t preset_bytes(const Source& source, const Preset& preset);

/// The nearest in size for this source. If nearly all weights have one type, it is one named after
/// that type.
const Preset& nearest_preset(const Source& source, const Assignment& assignment);

}  // namespace bitwright::gguf
