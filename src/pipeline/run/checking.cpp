#include "pipeline/run/checking.h"

#include <algorithm>

#include "base/error.h"

namespace bitwright {

std::int64_t window_length(const Engine& engine, std::optional<std::int64_t> seq_len,
                           Progress& progress) {
  const auto [most, limit] = engine.longest_window();
  if (seq_len > most)
    progress.warn(fmt::format("--seq-len is cut to the {} of {} tokens", limit, most));
  return std::min(seq_len.value_or(kDefaultWindow), most);
}

void check_token_ids(const NamedWeights& source, const Tokenizer& tokenizer,
                     const Windows& windows) {
  const std::int64_t rows = source.extent().vocabulary;
  for (const std::int32_t id : windows.ids) {
    if (id < rows) continue;
    refuse(
        "the text uses token {} ({:?}), but the embedding has only {} rows; the tokenizer does not "
        "match the weights",
        id, tokenizer.vocabulary().tokens.at(id).text, rows);
  }
}

}  // namespace bitwright
