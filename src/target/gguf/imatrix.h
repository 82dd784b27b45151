#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"

namespace bitwright::gguf {

/// By tensor: a number in proportion to the mean square of each input channel, for one expert or
/// head after another.
using Imatrix = std::map<std::string, std::vector<float>>;

/// What llama-imatrix writes, as GGUF or in its older format. Refuses a damaged one.
Imatrix read_imatrix(const fs::path& path);

}  // namespace bitwright::gguf
