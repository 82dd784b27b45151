#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/progress.h"
#include "base/windows.h"
#include "text/tokenizer.h"

namespace bitwright {

struct EvalText {
  Windows windows;                   ///< The last is incomplete if the text ran out.
  std::vector<std::string> sources;  ///< The text that they were cut from.
  std::int64_t file_bytes = 0;       ///< Of all the text, once read.
};

/// Up to `count` windows, as load_eval_text describes them.
EvalText read_eval_text(const Tokenizer& tokenizer, const fs::path& file, std::string_view column,
                        std::int64_t count, std::int64_t length, Progress& progress);

}  // namespace bitwright
