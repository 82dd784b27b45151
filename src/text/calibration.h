#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/progress.h"
#include "base/windows.h"
#include "text/text_files.h"
#include "text/tokenizer.h"

namespace bitwright {

/// A count is rounded up to whole windows, and may be 0.
struct TextRequest {
  std::vector<fs::path> files;  ///< As text_files takes them. None means the built-in corpus.
  std::int64_t statistics_tokens = 0;
  std::int64_t scoring_tokens = 0;
  std::int64_t check_tokens = 0;
  std::int64_t length = 512;
  std::uint64_t seed = 0;
  std::int64_t extra_tokens = 0;  ///< More for statistics, as far as the text has them.
  std::string column;             ///< Holds the text of each record; empty means the usual names.
  fs::path check_file;            ///< Gives the check its windows, as load_eval_text takes them.
  bool long_windows = false;      ///< Mixes some into the statistics; see `pack`.
};

/// Three parts that share no text. From very short files, `statistics` can have shorter windows
/// than were asked for, so read each part's own `length`.
struct Calibration {
  Windows statistics;
  Windows scoring;
  Windows check;
  Windows builtin_check;  ///< The built-in corpus's check, if `check` is the user's text.
};

/// The user's text is sampled from all of its files, and loses what repeats. The check shares no
/// long run with the rest, and what the user's text cannot spare for it is built-in. Short text
/// gives fewer tokens and a warning; only text with none is refused.
///
/// A smaller count gives a prefix of a larger one, and `check` depends on neither the seed nor the
/// other counts, until they are so large that the sample of a long text must grow.
Calibration load_calibration(const Tokenizer& tokenizer, const TextRequest& request,
                             Progress& progress);

/// Takes n = ceil(tokens / length) evenly spaced windows, in each of which BOS replaces the first
/// token if the tokenizer adds it. Text of up to 2 MiB is tokenized whole: window i starts at token
/// i * floor((total - length) / n), and text too short for n is given once. Of longer text only
/// stretches are kept, spaced by bytes. `file` may be anything that text_files takes.
Windows load_eval_text(const Tokenizer& tokenizer, const fs::path& file, std::int64_t tokens,
                       std::int64_t length, Progress& progress, const std::string& column = {});

}  // namespace bitwright
