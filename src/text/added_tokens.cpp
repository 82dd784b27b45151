#include "text/added_tokens.h"

#include "text/pattern.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

bool is_space(std::string_view character) {
  static const Pattern space(R"(\s)");
  return space.find(character).has_value();
}

bool is_word(std::string_view character) {
  static const Pattern word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return word.find(character).has_value();
}

std::string_view strip_start(std::string_view text) {
  while (is_space(first_character(text))) text.remove_prefix(first_character(text).size());
  return text;
}

std::string_view strip_end(std::string_view text) {
  while (is_space(last_character(text))) text.remove_suffix(last_character(text).size());
  return text;
}

}  // namespace

void AddedTokens::add(const std::string& text, AddedToken token) {
  if (text.empty()) return;
  tokens_.emplace(text, token);
  lengths_[static_cast<unsigned char>(text[0])].insert(text.size());
}

const AddedTokens::Entry* AddedTokens::longest_prefix(std::string_view text) const {
  for (const std::size_t length : lengths_[static_cast<unsigned char>(text[0])]) {
    const auto found = tokens_.find(text.substr(0, length));
    if (found != tokens_.end()) return &*found;
  }
  return nullptr;
}

void AddedTokens::encode(std::string_view text, std::vector<TokenId>& ids,
                         const std::function<void(std::string_view)>& between) const {
  std::size_t done = 0;
  for (std::size_t position = 0; position < text.size();) {
    const Entry* entry = longest_prefix(text.substr(position));
    if (entry == nullptr) {
      ++position;
      continue;
    }
    const AddedToken& token = entry->second;
    const std::string_view before = text.substr(0, position);
    position += entry->first.size();
    const std::string_view after = text.substr(position);
    if (token.single_word && (is_word(last_character(before)) || is_word(first_character(after)))) {
      continue;
    }
    std::string_view gap = before.substr(std::min(done, before.size()));
    if (token.lstrip) gap = strip_end(gap);
    if (!gap.empty()) between(gap);
    ids.push_back(token.id);
    done = token.rstrip ? text.size() - strip_start(after).size() : position;
  }
  if (done < text.size()) between(text.substr(done));
}

}  // namespace bitwright
