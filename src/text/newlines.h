#pragma once

#include <string>

namespace bitwright {

/// With LF for CRLF, as Python reads a chat template. Not every runtime's Jinja would.
inline std::string with_unix_newlines(std::string text) {
  std::size_t kept = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at];
  }
  text.resize(kept);
  return text;
}

}  // namespace bitwright
