#include "target/gguf/vocabulary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/letters.h"
#include "target/gguf/leading_space.h"
#include "target/gguf/pre_tokenizer.h"
#include "target/gguf/special_ids.h"

namespace bitwright::gguf {
namespace {

constexpr std::size_t kNamedStrays = 8;

std::int32_t token_type(TokenClass type) {
  switch (type) {
    case TokenClass::Normal: return 1;
    case TokenClass::Unknown: return 2;
    case TokenClass::Control: return 3;
    case TokenClass::UserDefined: return 4;
    case TokenClass::Byte: return 6;
    case TokenClass::Gap: break;
  }
  return 5;
}

// A token that has no embedding row can be left out if it was added; ordinary text needs the rest.
void report_strays(const Vocabulary& vocabulary, std::int64_t rows, Progress& progress) {
  std::vector<std::string> names;
  bool needed = false;
  for (std::int64_t id = rows; id < std::ssize(vocabulary.tokens); ++id) {
    const Token& token = vocabulary.tokens[id];
    if (token.type == TokenClass::Gap) continue;
    names.push_back(fmt::format("{} {:?}", id, token.text));
    needed = needed || token.type == TokenClass::Normal || token.type == TokenClass::Byte;
  }
  if (names.empty()) return;
  if (const std::size_t count = names.size(); count > kNamedStrays) {
    names.resize(kNamedStrays);
    names.push_back(fmt::format("and {} more", count - kNamedStrays));
  }
  const std::string fault = fmt::format("the embedding has {} rows, too few for the token ids {}",
                                        rows, fmt::join(names, ", "));
  if (needed) refuse("{}; use the tokenizer that belongs to this model", fault);
  progress.warn(fault + "; the file leaves those tokens out");
}

// llama.cpp needs distinct texts, so gaps and repeats get a placeholder.
void add_tokens(Metadata& metadata, std::vector<Token> tokens, std::int64_t rows) {
  tokens.resize(rows);
  std::unordered_set<std::string> taken;
  for (Token& token : tokens) {
    if (token.text.empty() || !taken.insert(token.text).second) token.type = TokenClass::Gap;
  }
  std::vector<std::string> texts;
  std::vector<std::int32_t> types;
  for (Token& token : tokens) {
    if (token.type == TokenClass::Gap) {
      token.text = fmt::format("[PAD{}]", texts.size());
      while (taken.contains(token.text)) token.text += '_';
    }
    texts.push_back(std::move(token.text));
    types.push_back(token_type(token.type));
  }
  metadata.add_list("tokenizer.ggml.tokens", texts);
  metadata.add_list("tokenizer.ggml.token_type", types);
}

void add_merges(Metadata& metadata, const Vocabulary& vocabulary) {
  std::vector<std::string> merges;
  for (const auto& [left, right] : vocabulary.merges) {
    // A space is spelled as U+0120 or U+2581, so a merge that holds a real one never applies.
    std::string merge = fmt::format("{} {}", left, right);
    if (std::ranges::count(merge, ' ') == 1) merges.push_back(std::move(merge));
  }
  metadata.add_list("tokenizer.ggml.merges", merges);
}

void add_byte_level(Metadata& metadata, const Vocabulary& vocabulary, Progress& progress) {
  metadata.add_text("tokenizer.ggml.model", "gpt2");
  metadata.add_text("tokenizer.ggml.pre", pre_tokenizer_name(vocabulary.splitting, progress));
  add_merges(metadata, vocabulary);
}

// llama.cpp joins the neighbours whose union is the token of highest score, so a token's score is
// minus the rank of the first merge that makes it.
std::vector<float> merge_scores(const Vocabulary& vocabulary, std::int64_t rows) {
  std::unordered_map<std::string, std::size_t> ranks;
  for (std::size_t rank = 0; rank < vocabulary.merges.size(); ++rank) {
    ranks.emplace(vocabulary.merges[rank].first + vocabulary.merges[rank].second, rank);
  }
  std::vector<float> scores(rows, -static_cast<float>(vocabulary.merges.size()));
  for (std::int64_t id = 0; id < std::min<std::int64_t>(rows, std::ssize(vocabulary.tokens));
       ++id) {
    const auto found = ranks.find(vocabulary.tokens[id].text);
    if (found != ranks.end()) scores[id] = -static_cast<float>(found->second);
  }
  return scores;
}

// Whether every two tokens that spell a third are a merge, as in a model converted from
// SentencePiece. Scores cannot forbid one way of making a token and allow another.
bool merges_are_complete(const Vocabulary& vocabulary) {
  std::unordered_set<std::string_view> texts;
  for (const Token& token : vocabulary.tokens) {
    if (token.type == TokenClass::Normal) texts.insert(token.text);
  }
  std::size_t pairs = 0;
  for (const std::string_view text : texts) {
    for (std::size_t cut = 1; cut < text.size(); ++cut) {
      if (texts.contains(text.substr(0, cut)) && texts.contains(text.substr(cut))) ++pairs;
    }
  }
  return pairs <= vocabulary.merges.size();
}

// Gemma's splits at spaces, after its normalizer has replaced them all.
bool cuts_words(const Splitting& splitting) {
  return std::ranges::any_of(splitting.patterns, [](const std::string& pattern) {
    return pattern != "MergedWithPrevious:  ";
  });
}

// llama.cpp prints a token that ends generation unless it is a control token.
void hide_stop_markers(Vocabulary& vocabulary) {
  for (const TokenId id : vocabulary.stop_ids) {
    if (id >= std::ssize(vocabulary.tokens)) continue;
    auto& [text, type] = vocabulary.tokens[id];
    if (type == TokenClass::UserDefined && text.find_first_of("<[") != std::string::npos)
      type = TokenClass::Control;
  }
}

// llama.cpp's BPE over whole characters, which follows the merges exactly. Its chat parser must
// see the markers of thoughts and tool calls, so those are not control tokens.
void add_gemma4(Metadata& metadata, Vocabulary& vocabulary) {
  constexpr auto kVisible =
      std::to_array<std::string_view>({"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>",
                                       "<|tool_response>", "<tool_response|>", R"(<|"|>)"});
  for (Token& token : vocabulary.tokens) {
    if (std::ranges::count(kVisible, token.text) > 0) token.type = TokenClass::UserDefined;
  }
  metadata.add_text("tokenizer.ggml.model", "gemma4");
  add_merges(metadata, vocabulary);
  metadata.add_flag("tokenizer.ggml.add_space_prefix", false);
}

// llama.cpp matches and prints added tokens as they are spelled, and Gemma's include runs of
// spaces.
void spell_added_spaces(Vocabulary& vocabulary) {
  constexpr std::string_view kSpace = "\u2581";
  for (auto& [text, type] : vocabulary.tokens) {
    if (type != TokenClass::UserDefined) continue;
    for (std::size_t at = 0; (at = text.find(kSpace, at)) != std::string::npos;)
      text.replace(at, kSpace.size(), " ");
  }
}

void add_sentence_piece(Metadata& metadata, Vocabulary& vocabulary, std::int64_t rows,
                        Progress& progress) {
  if (std::ranges::count(vocabulary.tokens, TokenClass::Byte, &Token::type) < 256) {
    refuse(
        "llama.cpp needs all of the tokens <0x00> to <0xFF> in a SentencePiece-style "
        "tokenizer, and this one lacks some; choose another --format");
  }
  const Splitting& splitting = vocabulary.splitting;
  if (cuts_words(splitting) || splitting.digits != DigitSplit::None ||
      !merges_are_complete(vocabulary)) {
    progress.warn(
        "llama.cpp joins any two neighbours that spell a token, but this tokenizer allows only "
        "some; it will tokenize some text differently");
  }
  metadata.add_text("tokenizer.ggml.model", "llama");
  metadata.add_text("tokenizer.ggml.pre", "default");
  metadata.add_list("tokenizer.ggml.scores", merge_scores(vocabulary, rows));
  metadata.add_flag("tokenizer.ggml.add_space_prefix", choose_leading_space(vocabulary, progress));
}

bool strips_as_phi3(const Vocabulary& vocabulary) {
  const auto has = [&](std::string_view text) {
    return std::ranges::count(vocabulary.tokens, text, &Token::text) > 0;
  };
  const auto ends_turn = [&](TokenId id) { return vocabulary.tokens[id].text == "<|end|>"; };
  return std::ranges::any_of(vocabulary.stripping_ids, ends_turn) && has("</s>") && has("<unk>") &&
         has("<s>") && has("<|endoftext|>");
}

void report_stripping(const Vocabulary& vocabulary, Progress& progress) {
  if (strips_as_phi3(vocabulary)) return;
  for (const TokenId id : vocabulary.stripping_ids) {
    const std::string& text = vocabulary.tokens[id].text;
    const auto writes_it = [&](const auto& named) {
      return named.second.find(text) != std::string::npos;
    };
    if (std::ranges::none_of(vocabulary.chat_templates, writes_it)) continue;
    return progress.warn(
        fmt::format("the chat marker {:?} swallows white space beside it, which GGUF cannot say; "
                    "llama.cpp will keep that space",
                    text));
  }
}

void add_chat_templates(Metadata& metadata, const Vocabulary& vocabulary) {
  constexpr std::string_view kKey = "tokenizer.chat_template";
  std::vector<std::string> names;
  for (const auto& [given, text] : vocabulary.chat_templates) {
    std::string name = given;
    std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    if (name == "default") {
      metadata.add_text(kKey, text);
    } else {
      while (std::ranges::count(names, name) > 0) name += '_';
      metadata.add_text(fmt::format("{}.{}", kKey, name), text);
      names.push_back(std::move(name));
    }
  }
  if (!names.empty()) metadata.add_list("tokenizer.chat_templates", names);
}

}  // namespace

std::string name_to_tokenize_by(std::string name, const Vocabulary& vocabulary) {
  const auto find = [&] {
    const std::string lower = lowercase(name);
    return std::min(lower.find("phi3"), lower.find("phi-3"));
  };
  if (strips_as_phi3(vocabulary)) return find() == std::string::npos ? name + " (Phi-3)" : name;
  for (std::size_t at = find(); at != std::string::npos; at = find())
    name.replace(at + 3, name[at + 3] == '-' ? 1 : 0, " ");
  return name;
}

void add_vocabulary(Metadata& metadata, const Graph& graph, Vocabulary vocabulary,
                    std::int64_t rows, Progress& progress) {
  report_strays(vocabulary, rows, progress);
  report_stripping(vocabulary, progress);
  hide_stop_markers(vocabulary);
  if (vocabulary.kind == TokenizerKind::ByteLevel) {
    add_byte_level(metadata, vocabulary, progress);
  } else if (graph.merges_pieces && !vocabulary.splitting.prefix_space) {
    add_gemma4(metadata, vocabulary);
  } else {
    add_sentence_piece(metadata, vocabulary, rows, progress);
    spell_added_spaces(vocabulary);
  }
  // Nearly all text is in NFC already.
  if (const std::string& form = vocabulary.splitting.normalizer; !form.empty() && form != "NFC") {
    progress.warn(
        fmt::format("llama.cpp does not normalize text as this tokenizer does ({}); give it "
                    "prompts that are normalized already",
                    form));
  }
  add_special_ids(metadata, vocabulary, rows, progress);
  add_tokens(metadata, std::move(vocabulary.tokens), rows);
  add_chat_templates(metadata, vocabulary);
}

}  // namespace bitwright::gguf
