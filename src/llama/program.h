#pragma once

#include <span>
#include <string_view>

#include "base/files.h"
#include "base/progress.h"

namespace bitwright::llama {

/// The helper that comes with bitwright or, given the folder of a llama.cpp that has been built or
/// installed, one for that. It is compiled into the user's cache, and again when either changes.
fs::path helper_program(const fs::path& llama_cpp, Progress& progress);

struct HelperSource {
  std::string_view name;
  std::string_view text;
};

/// The files of helper/.
std::span<const HelperSource> helper_sources();

}  // namespace bitwright::llama
