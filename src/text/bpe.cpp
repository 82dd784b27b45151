#include "text/bpe.h"

#include <algorithm>
#include <queue>

#include "base/error.h"
#include "base/json.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

constexpr TokenId kNone = -1;

std::uint64_t pair_key(TokenId left, TokenId right) {
  return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
}

void refuse_unsupported(const Json& model) {
  const std::string type = model.value("type", "BPE");
  if (type != "BPE") refuse("the tokenizer's model is {}, and only BPE is supported", type);
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json value = model.value(option, Json());
    if (!value.is_null() && value != Json("") && value != 0) {
      refuse("the tokenizer's option {} is not supported", option);
    }
  }
}

std::pair<std::string, std::string> read_pair(const Json& merge) {
  if (!merge.is_string()) return merge.get<std::pair<std::string, std::string>>();
  const auto& text = merge.get_ref<const std::string&>();
  const std::size_t space = text.find(' ');
  if (space == std::string::npos) refuse("the tokenizer's merge \"{}\" is not a pair", text);
  return {text.substr(0, space), text.substr(space + 1)};
}

}  // namespace

Bpe::Bpe(const Json& model, Vocabulary& vocabulary)
    : fuse_unknown_(model.value("fuse_unk", false)),
      ignore_merges_(model.value("ignore_merges", false)) {
  refuse_unsupported(model);
  read_tokens(model.at("vocab"), vocabulary);
  read_merges(model.at("merges"), vocabulary);
  vocabulary.splitting.ignore_merges = ignore_merges_;
  if (const Json unknown = model.value("unk_token", Json()); !unknown.is_null()) {
    unknown_ = vocabulary.unk = find(unknown.get<std::string>());
  }
  if (!model.value("byte_fallback", false)) return;
  for (int byte = 0; byte < 256; ++byte) {
    const TokenId id =
        byte_ids_.emplace_back(find(fmt::format("<0x{:02X}>", byte)).value_or(kNone));
    if (id != kNone && vocabulary.kind == TokenizerKind::SentencePiece) {
      vocabulary.tokens[id].type = TokenClass::Byte;
    }
  }
}

void Bpe::read_tokens(const Json& tokens, Vocabulary& vocabulary) {
  ids_.reserve(tokens.size());
  for (const auto& [text, value] : tokens.get_ref<const Json::object_t&>()) {
    if (!value.is_number_unsigned() || value.get<std::uint64_t>() >= kMaxTokens) {
      refuse("token \"{}\" has id {}; ids must be from 0 to {}", text, value.dump(),
             kMaxTokens - 1);
    }
    const auto id = value.get<TokenId>();
    if (id >= std::ssize(vocabulary.tokens)) vocabulary.tokens.resize(id + 1);
    Token& token = vocabulary.tokens[id];
    if (token.type != TokenClass::Gap) {
      refuse(R"(tokens "{}" and "{}" share id {})", token.text, text, id);
    }
    token = {.text = text, .type = TokenClass::Normal};
    ids_.emplace(text, id);
  }
}

void Bpe::read_merges(const Json& merges, Vocabulary& vocabulary) {
  merges_.reserve(merges.size());
  vocabulary.merges.reserve(merges.size());
  for (const Json& merge : merges.get_ref<const Json::array_t&>()) {
    const auto rank = static_cast<std::int32_t>(vocabulary.merges.size());
    const auto& [left, right] = vocabulary.merges.emplace_back(read_pair(merge));
    merges_[pair_key(id_of(left), id_of(right))] = {.rank = rank, .result = id_of(left + right)};
  }
}

std::optional<TokenId> Bpe::find(std::string_view text) const {
  const auto found = ids_.find(text);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

TokenId Bpe::id_of(std::string_view text) const {
  const auto id = find(text);
  if (!id) refuse("the tokenizer's merges need \"{}\", which is not in its vocabulary", text);
  return *id;
}

const Bpe::Merge* Bpe::merge_of(TokenId left, TokenId right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

// One token a character; failing that its bytes, the unknown token, or nothing.
std::vector<TokenId> Bpe::spell(std::string_view word) const {
  const auto byte_id = [&](char byte) { return byte_ids_[static_cast<unsigned char>(byte)]; };
  std::vector<TokenId> symbols;
  symbols.reserve(word.size());
  TokenId pending = kNone;  // an unknown token, held back so that a run of them can fuse
  const auto flush = [&] {
    if (pending != kNone) symbols.push_back(std::exchange(pending, kNone));
  };
  while (!word.empty()) {
    const std::string_view character = first_character(word);
    word.remove_prefix(character.size());
    if (const auto id = find(character)) {
      flush();
      symbols.push_back(*id);
    } else if (!byte_ids_.empty() && std::ranges::count(character, kNone, byte_id) == 0) {
      std::ranges::transform(character, std::back_inserter(symbols), byte_id);
    } else {
      if (!fuse_unknown_) flush();
      pending = unknown_.value_or(kNone);
    }
  }
  flush();
  return symbols;
}

// Symbols form a linked list, and a heap yields the leftmost pair of the lowest rank. An entry
// whose pair has changed since it was pushed is skipped.
void Bpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  if (const auto whole = ignore_merges_ ? find(word) : std::nullopt) return ids.push_back(*whole);
  std::vector<TokenId> symbols = spell(word);
  const auto count = static_cast<std::int32_t>(symbols.size());
  struct Link {
    std::int32_t previous, next;
  };
  std::vector<Link> links(count);
  for (std::int32_t i = 0; i < count; ++i) links[i] = {.previous = i - 1, .next = i + 1};

  using Entry = std::pair<std::int32_t, std::int32_t>;  // rank, position
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> heap;
  const auto merge_at = [&](std::int32_t i) {
    const bool has_pair = i >= 0 && symbols[i] != kNone && links[i].next < count;
    return has_pair ? merge_of(symbols[i], symbols[links[i].next]) : nullptr;
  };
  const auto offer = [&](std::int32_t i) {
    if (const Merge* merge = merge_at(i)) heap.emplace(merge->rank, i);
  };
  for (std::int32_t i = 0; i < count; ++i) offer(i);
  while (!heap.empty()) {
    const auto [rank, i] = heap.top();
    heap.pop();
    const Merge* merge = merge_at(i);
    if (merge == nullptr || merge->rank != rank) continue;
    symbols[i] = merge->result;
    symbols[links[i].next] = kNone;
    links[i].next = links[links[i].next].next;
    if (links[i].next < count) links[links[i].next].previous = i;
    offer(links[i].previous);
    offer(i);
  }
  std::ranges::remove_copy(symbols, std::back_inserter(ids), kNone);
}

}  // namespace bitwright
