#pragma once

#include <string_view>

#include "base/progress.h"
#include "text/tokenizer.h"

namespace bitwright::gguf {

/// llama.cpp's name for this way of cutting byte-level text into words. A wrong name would
/// tokenize wrongly in silence, so this throws InputError unless the patterns match exactly.
std::string_view pre_tokenizer_name(const Splitting& splitting, Progress& progress);

}  // namespace bitwright::gguf
