#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "base/files.h"

namespace bitwright {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;

/// Throws InputError, naming `origin`, if `text` is not JSON or nests deeper than kMaxJsonDepth.
Json parse_json(std::string_view text, std::string_view origin);

Json read_json(const fs::path& path);

/// Indented, with a final newline; whole or absent.
void write_json(const fs::path& path, const Json& value);

}  // namespace bitwright
