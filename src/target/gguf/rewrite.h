#pragma once

#include <string_view>

#include "base/files.h"

namespace bitwright::gguf {

/// Copies a GGUF file, or the first part of one, with `key` set to `text` and all else as it is.
void copy_with_text(const fs::path& from, const fs::path& to, std::string_view key,
                    std::string_view text);

}  // namespace bitwright::gguf
