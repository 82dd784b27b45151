#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace bitwright {

enum class TextLayout : std::uint8_t { Plain, Json, JsonLines, Csv, Parquet };

/// What a file's name says of it, in any letter case.
struct TextFormat {
  std::optional<TextLayout> layout;  ///< Absent for an unknown extension.
  std::string codec;                 ///< Empty unless the whole file is compressed.
};

TextFormat text_format(const fs::path& file);

/// Expands folders and glob patterns, each in the order of its paths. A folder gives the files of a
/// known layout at any depth, except hidden ones and a data set's own card and index. Throws
/// InputError for what is missing or holds no text file.
std::vector<fs::path> text_files(const std::vector<fs::path>& given);

}  // namespace bitwright
