#pragma once

// llama.cpp's presets. bitwright never follows their choice of types, but people know sizes by
// their names, and the Hub and Ollama find files by them.

#include <functional>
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

/// The bytes that llama-quantize, given an imatrix, would spend on the source's matrices; of a
/// preset that is not mixed, those of its type throughout.
std::int64_t preset_bytes(const Source& source, const Preset& preset);

using PresetBytes = std::function<std::int64_t(const Preset&)>;

/// The types behind those bytes. The first of a layer's experts stands for all.
using PresetTypes = std::map<Role, std::string>;
PresetTypes preset_types(const Source& source, const Preset& preset);

/// Of the presets that people pick by size, the one whose matrices take about `bytes`.
const Preset& nearest_preset(std::int64_t bytes, const PresetBytes& bytes_of);

/// The preset to name a file after, or null if every name would mislead. That is `asked`, unless
/// the codes are far from its width; or else the type that the file has throughout; or else the
/// nearest in size among the mixes of about its width.
const Preset* tag_of(const Weights& source, const Assignment& assignment,
                     const PresetBytes& bytes_of, const Preset* asked = nullptr);

/// One that is named after the type of the most weights.
const Preset& commonest_preset(const Weights& source, const Assignment& assignment);

/// What llama-quantize takes in the place of `codec` for rows that its blocks do not divide.
const Codec& fitting_codec(const Codec& codec, std::int64_t cols);

}  // namespace bitwright::gguf
