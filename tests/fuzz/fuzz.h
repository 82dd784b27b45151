#pragma once

// A fuzzer is one file that defines read_input. A refusal is a right answer to any input; a crash,
// a hang, a sanitizer's report and any other exception are findings.

#include <fstream>
#include <string_view>

#include "base/files.h"

namespace bitwright {

/// `folder` is the same at each call, for readers that take files.
void read_input(std::string_view input, const fs::path& folder);

/// Unlike write_text, this does not wait for the disk.
inline fs::path put(const fs::path& file, std::string_view bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

}  // namespace bitwright
