#pragma once

#include <array>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/string_map.h"
#include "text/tokenizer.h"

namespace bitwright {

struct AddedToken {
  TokenId id = 0;
  bool lstrip = false;       ///< Swallows the white space before it.
  bool rstrip = false;       ///< Swallows the white space after it.
  bool single_word = false;  ///< Is not recognised inside a word.
};

/// Tokens that are found in text as they stand, ahead of BPE: leftmost first, then longest.
class AddedTokens {
 public:
  void add(const std::string& text, AddedToken token);

  /// Appends the id of each token found, and calls `between` in turn with the rest of the text.
  void encode(std::string_view text, std::vector<TokenId>& ids,
              const std::function<void(std::string_view)>& between) const;

 private:
  using Entry = StringMap<AddedToken>::value_type;
  [[nodiscard]] const Entry* longest_prefix(std::string_view text) const;

  StringMap<AddedToken> tokens_;
  std::array<std::set<std::size_t, std::greater<>>, 256> lengths_;  ///< By first byte.
};

}  // namespace bitwright
