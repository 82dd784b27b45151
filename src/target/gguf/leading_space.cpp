#include "target/gguf/leading_space.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "text/pattern.h"
#include "text/unicode.h"

namespace bitwright::gguf {
namespace {

// How often a chat template writes a marker, and how often a space or other text of its own
// follows.
struct Markers {
  int all = 0;
  int before_space = 0;
  int before_text = 0;

  void count(std::string_view source, std::string_view marker, bool variable) {
    // What joins a marker to the text after it: `' + '`, `' }}`, or nothing.
    static const Pattern joint(R"(\A['"]?\s*(?:\}\}|[+~]\s*['"]))");
    for (std::size_t at = 0; (at = source.find(marker, at)) != std::string_view::npos;) {
      std::string_view rest = source.substr(at += marker.size());
      ++all;
      const auto joined = joint.find(rest);
      if (joined) rest.remove_prefix(joined->end);
      if (rest.empty() || (variable && !joined) || rest.find_first_of("'\"{") == 0) continue;
      ++(rest[0] == ' ' ? before_space : before_text);
    }
  }
};

bool is_added(const Token& token) {
  return token.type == TokenClass::Control || token.type == TokenClass::UserDefined;
}

bool is_one_character(const Token& token) { return first_character(token.text) == token.text; }

Markers markers_of_chats(const Vocabulary& vocabulary) {
  Markers markers;
  const auto chat = vocabulary.chat_templates.find("default");
  if (chat == vocabulary.chat_templates.end()) return markers;
  const std::string_view source(chat->second.data(), valid_utf8_length(chat->second));
  for (const char* variable : {"bos_token", "eos_token"}) markers.count(source, variable, true);
  for (const Token& token : vocabulary.tokens) {
    if (is_added(token) && !is_one_character(token)) markers.count(source, token.text, false);
  }
  return markers;
}

// Yi's commas and digits are added tokens. As ordinary ones they are still found, and bring no
// space after them.
void make_characters_ordinary(std::vector<Token>& tokens, Progress& progress) {
  std::unordered_set<std::string_view> characters;
  for (Token& token : tokens) {
    if (token.type != TokenClass::UserDefined || !is_one_character(token)) continue;
    token.type = TokenClass::Normal;
    characters.insert(token.text);
  }
  const auto joined = std::ranges::find_if(tokens, [&](const Token& token) {
    return token.type == TokenClass::Normal && !is_one_character(token) &&
           (characters.contains(first_character(token.text)) ||
            characters.contains(last_character(token.text)));
  });
  if (joined == tokens.end()) return;
  progress.warn(fmt::format(
      "llama.cpp will make tokens such as {:?}, which this tokenizer cuts at an added token",
      joined->text));
}

}  // namespace

bool choose_leading_space(Vocabulary& vocabulary, Progress& progress) {
  const Splitting& splitting = vocabulary.splitting;
  if (!splitting.prefix_space) return false;
  if (splitting.prefix_scope == PrefixScope::Every) return true;

  const Markers markers = markers_of_chats(vocabulary);
  if (splitting.prefix_scope == PrefixScope::First ? markers.all > 0
                                                   : markers.before_space > markers.before_text) {
    progress.warn(
        "this tokenizer adds a space at the start of text but none to the spaces after chat "
        "markers, and llama.cpp cannot do both; the file follows the chats, so start a raw prompt "
        "with a space");
    return false;
  }
  make_characters_ordinary(vocabulary.tokens, progress);
  return true;
}

}  // namespace bitwright::gguf
