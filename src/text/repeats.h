#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "text/chat.h"
#include "text/documents.h"

namespace bitwright {

/// The same on every machine.
std::uint64_t hash_text(std::string_view text);

/// A line or a sentence of a passage.
struct ComparedLine {
  std::string_view text;
  bool in_run = false;   ///< It overlaps a long run that was seen.
  bool repeats = false;  ///< That, or it was seen whole, or it is short and follows such a line.
};

/// Text that has been seen, against which passages lose the lines and sentences that repeat it. A
/// chat keeps its markup, which all chats share. A passage with next to nothing left becomes empty.
class SeenText {
 public:
  /// Whether two lines that differ only in their numbers count as the same.
  enum class Numbers : std::uint8_t { Matter, Ignored };

  SeenText(const ChatMarkup& markup, Numbers numbers) : markup_(&markup), numbers_(numbers) {}

  void add(const Document& passage);

  /// Adds `passage`, and gives it whole unless most of it repeats what was seen, or itself.
  Document add_thinned(const Document& passage);

  /// `passage` without any run of 63 bytes or more that was seen, and without shorter repeats too
  /// if they are a good part of it.
  [[nodiscard]] Document apart(const Document& passage) const;

 private:
  using Hashes = std::unordered_set<std::uint64_t>;

  /// Compares with `seen_`, and meanwhile adds to `learned` unless that is null.
  [[nodiscard]] std::vector<ComparedLine> compare(const Document& passage, Hashes* learned) const;

  const ChatMarkup* markup_;
  Numbers numbers_;
  Hashes seen_;  ///< Of lines and of runs.
};

}  // namespace bitwright
