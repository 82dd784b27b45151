#pragma once

#include <functional>
#include <string>

#include "base/json.h"

namespace bitwright {

/// Takes a row, and the words with which a message about it starts.
using RowSink = std::function<void(const Json& row, const std::string& place)>;

/// Says whether a column of that name may hold text.
using ColumnFilter = std::function<bool(const std::string&)>;

// Each holds one row at a time, and throws InputError, with the place, for a malformed file.

/// One value a line.
void read_json_lines(const fs::path& path, const RowSink& take);

/// The items of one array, or else values one after another.
void read_json_values(const fs::path& path, const RowSink& take);

/// The header is the first line that names a wanted column, and shows the separator: a comma, a
/// tab, a semicolon or a bar. Titles may come before it.
void read_csv(const fs::path& path, const ColumnFilter& wanted, const RowSink& take);

void read_parquet(const fs::path& path, const ColumnFilter& wanted, const RowSink& take);

}  // namespace bitwright
