#include "target/gguf/special_ids.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>

namespace bitwright::gguf {
namespace {

using Texts = std::span<const std::string_view>;

// llama.cpp writes EOT itself, to close a turn or an infill, so it must be the right token.
constexpr auto kEndsOfTurn = std::to_array<std::string_view>(
    {"<|eot_id|>", "<|im_end|>", "<end_of_turn>", "<turn|>", "<|end|>", "<|user|>", "<|EOT|>",
     "<|end_of_turn|>", "<|endofturn|>", "[|endofturn|]", "[EOT]", "<EOT>"});
constexpr std::string_view kEndOfInfill = "\u2581<EOT>";  // CodeLlama's, which no config lists

// The model pauses for a tool's answer.
constexpr auto kEndsOfMessage =
    std::to_array<std::string_view>({"<|eom_id|>", "<|observation|>", "<|tool_response>"});

// llama.cpp stops at these by their text, so they need no key.
constexpr auto kEndsOfText =
    std::to_array<std::string_view>({"<|endoftext|>", "<|end_of_text|>", "<eos>"});

// llama.cpp has no list of stop ids, but it ends generation at each of these. It never writes the
// first two.
constexpr auto kSpareKeys =
    std::to_array<std::string_view>({"eom", "fim_pad", "fim_sep", "fim_rep", "eot"});

std::map<std::string_view, TokenId> stop_keys(const Vocabulary& vocabulary, std::int64_t rows,
                                              Progress& progress) {
  std::vector<TokenId> stops = vocabulary.stop_ids;
  std::erase_if(stops, [&](TokenId id) { return id >= rows; });
  const auto text_of = [&](TokenId id) -> std::string_view {
    if (id >= std::ssize(vocabulary.tokens)) return {};
    return vocabulary.tokens[id].text;
  };
  std::map<std::string_view, TokenId> keys;
  const auto assign = [&](std::string_view key, Texts texts) {
    for (const std::string_view text : texts) {
      const auto found = std::ranges::find(stops, text, text_of);
      if (found != stops.end()) keys.emplace(key, *found);
    }
  };
  if (!stops.empty()) keys["eos"] = stops.front();
  assign("eot", kEndsOfTurn);
  assign("eom", kEndsOfMessage);
  for (TokenId id = 0; id < rows; ++id) {
    if (text_of(id) == kEndOfInfill) keys.emplace("eot", id);
  }

  const auto has_key = [&](TokenId id) {
    return std::ranges::any_of(keys, [&](const auto& entry) { return entry.second == id; });
  };
  // Under any other name, the end of a turn is the stop that the chat template writes.
  if (const auto chat = vocabulary.chat_templates.find("default");
      chat != vocabulary.chat_templates.end()) {
    for (const TokenId id : stops) {
      const bool written =
          !text_of(id).empty() && chat->second.find(text_of(id)) != std::string::npos;
      if (written && !has_key(id)) keys.emplace("eot", id);
    }
  }
  for (const TokenId id : stops) {
    if (has_key(id) || std::ranges::count(kEndsOfText, text_of(id)) > 0) continue;
    const auto* spare =
        std::ranges::find_if(kSpareKeys, [&](std::string_view key) { return !keys.contains(key); });
    if (spare == kSpareKeys.end()) {
      progress.warn(fmt::format("GGUF holds {} stop ids, so {} is left out", keys.size(), id));
    } else {
      keys[*spare] = id;
    }
  }
  return keys;
}

}  // namespace

void add_special_ids(Metadata& metadata, const Vocabulary& vocabulary, std::int64_t rows,
                     Progress& progress) {
  const auto add_id = [&](std::string_view name, std::optional<TokenId> id) {
    if (!id || *id >= rows) return false;
    metadata.add_count(fmt::format("tokenizer.ggml.{}_token_id", name), *id);
    return true;
  };
  const bool has_bos = add_id("bos", vocabulary.bos);
  add_id("unknown", vocabulary.unk);
  add_id("padding", vocabulary.pad);

  const auto stops = stop_keys(vocabulary, rows, progress);
  for (const auto& [key, id] : stops) add_id(key, id);
  const bool has_eos = stops.contains("eos");
  if (!has_eos) progress.warn("the model names no end-of-text token, so llama.cpp will guess one");
  metadata.add_flag("tokenizer.ggml.add_bos_token", vocabulary.add_bos && has_bos);
  metadata.add_flag("tokenizer.ggml.add_eos_token", vocabulary.add_eos && has_eos);
}

}  // namespace bitwright::gguf
