#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "text/chat.h"
#include "text/corpus.h"

namespace bitwright {

inline constexpr std::uintmax_t kMaxTextFileBytes = std::uintmax_t{4} << 30;

/// Valid UTF-8 that is not blank. A chat already has its markup.
struct Document {
  std::string text;
  bool is_chat = false;
};

/// Reads .json as an array of records, .jsonl and .ndjson as one record a line, and anything else
/// as one document. A record is a string, or an object with `messages`, `conversations` or `text`.
/// Throws InputError, with the line, if the file is malformed or has no text.
std::vector<Document> read_documents(const fs::path& path, const ChatMarkup& markup);

/// The same for a built-in file, where a line `%%%` separates the documents of plain text.
std::vector<Document> read_documents(const CorpusFile& file, const ChatMarkup& markup);

}  // namespace bitwright
