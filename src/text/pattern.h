#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

namespace bitwright {

/// Byte offsets of a match.
struct Match {
  std::size_t begin;
  std::size_t end;
};

/// A Unicode regular expression in the dialect of tokenizer.json. Text must be valid UTF-8.
class Pattern {
 public:
  /// Throws InputError if `expression` is malformed or unsupported.
  explicit Pattern(std::string_view expression);
  static Pattern literal(std::string_view text);

  /// The first match that starts at or after `from`.
  [[nodiscard]] std::optional<Match> find(std::string_view text, std::size_t from = 0) const;

  /// The match after `previous`; an empty one is not found twice.
  [[nodiscard]] std::optional<Match> next(std::string_view text, Match previous) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace bitwright
