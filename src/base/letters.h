#pragma once

#include <string>
#include <string_view>

namespace bitwright {

/// Of ASCII letters alone, whatever the locale.
inline std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

}  // namespace bitwright
