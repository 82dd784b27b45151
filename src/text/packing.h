#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/windows.h"
#include "text/documents.h"
#include "text/tokenizer.h"

namespace bitwright {

/// About what English takes. It sizes text before that is tokenized, and never a count of tokens.
inline constexpr std::int64_t kBytesPerToken = 4;

/// A stretch of a Document, which must outlive it.
struct Passage {
  std::string_view text;
  bool is_chat = false;
  std::string_view kind;  ///< of built-in text
};

/// The windows that a long one spans.
inline constexpr std::int64_t kLongWindow = 4;

/// Passages of one kind of text, in the order in which they are to be used.
using Category = std::vector<Passage>;

/// Cuts to at most `max_bytes` a passage: at a paragraph, line or word where there is one.
std::vector<Passage> cut_passages(const Document& document, std::size_t max_bytes);

/// Appends tokens until `windows` has `count` windows or the text runs out, which can leave its
/// last window incomplete. Categories are used up at the same rate, so every prefix has the whole
/// mix, and only passages that are reached are tokenized. A window starts with one BOS if the
/// tokenizer adds it.
///
/// Given `long_text`, an eighth of the tokens after the first twelve windows lie in long windows,
/// which take one of its passages each while they last.
void pack(const Tokenizer& tokenizer, const std::vector<Category>& categories, std::int64_t count,
          Windows& windows, const Category* long_text = nullptr);

}  // namespace bitwright
