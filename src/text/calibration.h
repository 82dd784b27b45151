#pragma once

#include <cstdint>
#include <vector>

#include "base/files.h"
#include "base/progress.h"
#include "base/windows.h"
#include "text/tokenizer.h"

namespace bitwright {

/// A count is rounded up to whole windows, and may be 0.
struct TextRequest {
  std::vector<fs::path> files;  ///< None means the built-in corpus.
  std::int64_t statistics_tokens = 0;
  std::int64_t scoring_tokens = 0;
  std::int64_t check_tokens = 0;
  std::int64_t length = 512;
  std::uint64_t seed = 0;
  std::int64_t extra_tokens = 0;  ///< More for statistics, as far as the text has them.
};

/// Three parts that share no text. From very short files, `statistics` can have shorter windows
/// than were asked for, so read each part's own `length`.
struct Calibration {
  Windows statistics;
  Windows scoring;
  Windows check;
};

/// A smaller count gives a prefix of a larger one, and `check` depends on neither the seed nor the
/// other counts. Short text gives fewer tokens and a warning; only text with none is refused.
Calibration load_calibration(const Tokenizer& tokenizer, const TextRequest& request,
                             Progress& progress);

/// Tokenizes the whole file and takes n = ceil(tokens / length) evenly spaced windows: window i
/// starts at i * floor((total - length) / n). A file too short for n gives all of its text once.
Windows load_eval_text(const Tokenizer& tokenizer, const fs::path& file, std::int64_t tokens,
                       std::int64_t length, Progress& progress);

}  // namespace bitwright
