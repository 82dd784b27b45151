#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/pretokenizer.h"
#include "text/tokenizer_files.h"
#include "text/tokenizer_settings.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

bool looks_like_control(std::string_view text) {
  return (text.starts_with("<|") && text.ends_with("|>")) ||
         (text.starts_with("<\uFF5C") && text.ends_with("\uFF5C>"));
}

struct Parts {
  Parts(const TokenizerSpec& spec, const fs::path& folder)
      : pretokenizer(spec.file, vocabulary),
        bpe(spec.file.at("model"), vocabulary),
        next_id(bpe.size()) {
    for (const Json& token : spec.file.at("added_tokens")) add(token);
    read_tokenizer_settings(folder, spec, vocabulary);
    if (vocabulary.kind == TokenizerKind::SentencePiece && vocabulary.unk) {
      vocabulary.tokens[*vocabulary.unk].type = TokenClass::Unknown;
    }
  }

  // The `tokenizers` package ignores the id stored with an added token and counts on from the
  // size of the vocabulary, so those are the ids that the model has seen.
  TokenId assign_id(const std::string& text) {
    if (const auto id = bpe.find(text)) return *id;
    if (next_id >= vocabulary.tokens.size()) vocabulary.tokens.emplace_back();
    if (const Token& holder = vocabulary.tokens[next_id]; holder.type != TokenClass::Gap) {
      refuse(R"(tokens "{}" and "{}" share id {})", holder.text, text, next_id);
    }
    return static_cast<TokenId>(next_id++);
  }

  void add(const Json& spec) {
    const std::string text = spec.at("content");
    if (text.empty()) return;
    const AddedToken token{.id = assign_id(text),
                           .lstrip = spec.value("lstrip", false),
                           .rstrip = spec.value("rstrip", false),
                           .single_word = spec.value("single_word", false)};
    const bool special = spec.value("special", false);
    const bool control = special || looks_like_control(text);
    added_ids.emplace(text, token.id);
    vocabulary.tokens[token.id] = {.text = text,
                                   .type = control ? TokenClass::Control : TokenClass::UserDefined};
    if (token.lstrip || token.rstrip) vocabulary.stripping_ids.push_back(token.id);
    if (spec.value("piece", false)) {  // of tokenizer.model, and so normalized already
      in_normalized_text.add(text, token);
    } else if (spec.value("normalized", !special)) {
      in_normalized_text.add(pretokenizer.normalize(text), token);
    } else {
      in_raw_text.add(text, token);
    }
  }

  [[nodiscard]] std::vector<TokenId> encode(std::string_view text) const {
    std::vector<TokenId> ids;
    const Pretokenizer::Sink encode_word = [&](std::string_view word) { bpe.encode(word, ids); };
    in_raw_text.encode(text, ids, [&](std::string_view raw) {
      const std::string normalized = pretokenizer.normalize(raw);
      in_normalized_text.encode(normalized, ids, [&](std::string_view piece) {
        const bool at_start = raw.data() == text.data() && piece.data() == normalized.data();
        pretokenizer.split(piece, at_start, encode_word);
      });
    });
    return ids;
  }

  [[nodiscard]] std::optional<TokenId> find(std::string_view text) const {
    const auto added = added_ids.find(text);
    return added == added_ids.end() ? bpe.find(text) : added->second;
  }

  Vocabulary vocabulary;
  Pretokenizer pretokenizer;
  Bpe bpe;
  std::size_t next_id;
  StringMap<TokenId> added_ids;
  AddedTokens in_raw_text;
  AddedTokens in_normalized_text;
};

}  // namespace

Tokenizer::Tokenizer(const fs::path& folder, const TokenizerRule& rule) {
  try {
    const auto parts = std::make_shared<const Parts>(read_tokenizer_files(folder, rule), folder);
    vocabulary_ = {parts, &parts->vocabulary};
    encode_ = std::bind_front(&Parts::encode, parts);
    find_ = std::bind_front(&Parts::find, parts);
  } catch (const Json::exception& error) {
    refuse("a tokenizer or configuration file in {} is malformed: {}", folder.string(),
           error.what());
  }
}

Tokenizer::Tokenizer(Vocabulary vocabulary, Encode encode)
    : vocabulary_(std::make_shared<const Vocabulary>(std::move(vocabulary))),
      encode_(std::move(encode)),
      find_([own = vocabulary_](std::string_view text) -> std::optional<TokenId> {
        const auto found = std::ranges::find(own->tokens, text, &Token::text);
        if (found == own->tokens.end()) return std::nullopt;
        return static_cast<TokenId>(found - own->tokens.begin());
      }) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text) const {
  if (const std::size_t valid = valid_utf8_length(text); valid < text.size()) {
    refuse("text is not UTF-8 at byte {}", valid);
  }
  return encode_(text);
}

std::optional<TokenId> Tokenizer::find(std::string_view text) const { return find_(text); }

}  // namespace bitwright
