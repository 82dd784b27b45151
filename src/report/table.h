#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace bitwright {

using TextRows = std::vector<std::vector<std::string>>;

/// Lines of aligned columns of printable text.
std::string format_table(const TextRows& rows);

/// "236985504 (237.0 MB)".
std::string format_bytes(std::int64_t bytes);

/// "237.0 MB".
std::string short_bytes(std::int64_t bytes);

/// Four digits, and "81.3%". Both give "-" for no value.
std::string figure(std::optional<double> value);
std::string percent(std::optional<double> share);

/// `text` with '?' for each control character, which a name in a file may hold.
std::string printable(std::string text);

/// `word` as a shell takes it: quoted, if need be.
std::string shell_word(const std::string& word);

}  // namespace bitwright
