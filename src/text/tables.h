#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace bitwright {

/// Fills the start of a buffer and says how far; 0 at the end.
using ByteSource = std::function<std::size_t(std::span<char>)>;

/// What is read with Arrow. On bad input these throw std::exception with Arrow's own words.
struct Tables {
  /// `codec` is Arrow's name for it, such as "gzip".
  ByteSource (*decompress)(const fs::path& path, const std::string& codec);

  /// Gives `take` each row as an object. Columns that are not `wanted` are null, and never read.
  void (*read_parquet)(const fs::path& path, const std::function<bool(const std::string&)>& wanted,
                       const std::function<void(const Json&)>& take);

  /// Reads the first row of CSV, and gives its length with its newline; 0 if `text` ends inside it.
  std::size_t (*split_row)(std::string_view text, char separator, std::vector<std::string>& cells);
};

/// Arrow brings over a hundred libraries, which would cost every run 26 MB and a tenth of a second.
/// So src/tables is a module of its own, loaded for the first `file` that needs it.
const Tables& tables(const fs::path& file);

}  // namespace bitwright
