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

/// One row of CSV.
struct CsvRow {
  std::size_t end = 0;  ///< the offset after its newline
  std::vector<std::string> cells;
};

/// What is read with Arrow. On bad input these throw std::exception with Arrow's own words.
struct Tables {
  /// `codec` is Arrow's name for it, such as "gzip".
  ByteSource (*decompress)(const fs::path& path, const std::string& codec);

  /// Gives `take` each row as an object. Columns that are not `wanted` are null, and never read.
  void (*read_parquet)(const fs::path& path, const std::function<bool(const std::string&)>& wanted,
                       const std::function<void(const Json&)>& take);

  /// The rows of CSV that `text` has whole, of any widths. Empty lines are left out.
  std::vector<CsvRow> (*split_rows)(std::string_view text, char separator);
};

/// Arrow brings over a hundred libraries, which would cost every run 26 MB and a tenth of a second.
/// So src/tables is a module of its own, loaded for the first `file` that needs it. Where
/// BITWRIGHT_PYTHON names an interpreter, as the wheel's command does, its pyarrow serves instead.
const Tables& tables(const fs::path& file);

/// Asks a child process, which starts with the first question.
const Tables& pyarrow_tables();
inline constexpr const char* kPythonVariable = "BITWRIGHT_PYTHON";

}  // namespace bitwright
