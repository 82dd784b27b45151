#include "text/eval_text.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "text/sampling.h"

namespace bitwright {
namespace {

constexpr std::int64_t kWholeBytes = 2 << 20;
constexpr std::int64_t kStretchBytesPerToken =
    16;  // so that one stretch nearly always fills a window

std::vector<TokenId> cut_whole(const Tokenizer& tokenizer, std::string_view text,
                               std::int64_t count, std::int64_t length) {
  std::vector<TokenId> ids = tokenizer.encode(text);
  if (ids.empty()) return ids;
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  if (vocabulary.add_bos && vocabulary.bos && ids.front() != vocabulary.bos) {
    ids.insert(ids.begin(), *vocabulary.bos);
  }
  if (vocabulary.add_eos && vocabulary.eos) ids.push_back(*vocabulary.eos);
  if (count > std::ssize(ids) / length) return ids;
  std::vector<TokenId> windows;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto start = ids.begin() + i * ((std::ssize(ids) - length) / count);
    windows.insert(windows.end(), start, start + length);
  }
  return windows;
}

// A stretch that is too short for its window goes on with those that follow.
void cut_stretches(const Tokenizer& tokenizer, const std::vector<std::string>& stretches,
                   std::int64_t count, EvalText& text) {
  Windows& windows = text.windows;
  const std::int64_t whole_stretches = std::ssize(stretches) - 1;
  for (std::int64_t i = 0, next = 0; i < count; ++i) {
    next = std::max(next, i * whole_stretches / count);
    while (windows.count() <= i && next < std::ssize(stretches)) {
      const std::vector<TokenId> ids =
          tokenizer.encode(text.sources.emplace_back(stretches[next++]));
      // The first token is likely part of a word.
      if (!ids.empty()) windows.ids.insert(windows.ids.end(), ids.begin() + 1, ids.end());
    }
    windows.ids.resize(std::min(windows.tokens(), (i + 1) * windows.length));
  }
}

}  // namespace

EvalText read_eval_text(const Tokenizer& tokenizer, const fs::path& file, std::string_view column,
                        std::int64_t count, std::int64_t length, Progress& progress) {
  const std::int64_t stretch_bytes = length * kStretchBytesPerToken;
  StretchSample sample(stretch_bytes, std::max(count, kWholeBytes / (2 * stretch_bytes) + 1));
  read_documents({file}, column, ChatMarkup(tokenizer), progress, [&](const Document& document) {
    if (sample.text_bytes() > 0 && !document.is_chat && !document.continues) sample.append("\n\n");
    sample.append(document.text);
  });
  EvalText text{.windows = {.length = length}, .file_bytes = sample.text_bytes()};
  if (sample.is_whole()) {
    text.sources = {fmt::to_string(fmt::join(sample.stretches(), ""))};
    text.windows.ids = cut_whole(tokenizer, text.sources.front(), count, length);
  } else {
    cut_stretches(tokenizer, sample.stretches(), count, text);
  }
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  if (vocabulary.add_bos && vocabulary.bos) {
    for (std::int64_t start = 0; start < text.windows.tokens(); start += length) {
      text.windows.ids[start] = *vocabulary.bos;
    }
  }
  return text;
}

}  // namespace bitwright
