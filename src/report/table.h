#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bitwright {

using TextRows = std::vector<std::vector<std::string>>;

/// Lines of aligned columns. Control characters, which a name in a file may hold, become '?'.
std::string format_table(const TextRows& rows);

/// "236985504 (237.0 MB)".
std::string format_bytes(std::int64_t bytes);

}  // namespace bitwright
