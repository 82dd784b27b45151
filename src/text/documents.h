#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/progress.h"
#include "text/chat.h"
#include "text/corpus.h"

namespace bitwright {

/// Valid UTF-8. A chat already has its markup.
struct Document {
  std::string text;
  bool is_chat = false;
  bool continues = false;  ///< It is a later piece of a long file of plain text.
};

/// Gives `take` each row of text_files(given) that is not empty, and plain text in pieces, so that
/// memory does not grow with a file. See read_record for `column`. Throws InputError, with the
/// place, if a file is malformed or none has text.
void read_documents(const std::vector<fs::path>& given, std::string_view column,
                    const ChatMarkup& markup, Progress& progress,
                    const std::function<void(const Document&)>& take);

/// Of a built-in file: one record a line, or plain text in which a line `%%%` separates documents.
std::vector<Document> read_documents(const CorpusFile& file, const ChatMarkup& markup);

/// Where to cut `text` to at most `max_bytes`: before a paragraph, line or word if there is one.
std::size_t cut_point(std::string_view text, std::size_t max_bytes);

}  // namespace bitwright
