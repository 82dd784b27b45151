#pragma once

// A byte-level BPE tokenizer: id i is byte i, then come eight merges and three special tokens.

#include <array>
#include <string>
#include <utility>

#include "base/json.h"

namespace bitwright {

inline constexpr int kTinyEndOfText = 264;
inline constexpr int kTinyStartOfTurn = 265;
inline constexpr int kTinyEndOfTurn = 266;
inline constexpr int kTinyTokens = 267;

namespace tiny {

// GPT-2's alphabet: a printable byte stands for itself, and the others count up from U+0100.
inline Json byte_vocabulary() {
  Json vocabulary = Json::object();
  int next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const int code = printable ? byte : next++;
    const std::string text = code < 128 ? std::string(1, static_cast<char>(code))
                                        : std::string{static_cast<char>(0xC0 | (code >> 6)),
                                                      static_cast<char>(0x80 | (code & 63))};
    vocabulary[text] = byte;
  }
  return vocabulary;
}

inline Json bpe_model() {
  const std::array<std::pair<std::string, std::string>, 8> pairs{{{"Ġ", "t"},
                                                                  {"h", "e"},
                                                                  {"Ġt", "he"},
                                                                  {"i", "n"},
                                                                  {"Ġ", "a"},
                                                                  {"e", "r"},
                                                                  {"o", "n"},
                                                                  {"in", "g"}}};
  Json vocabulary = byte_vocabulary();
  Json merges = Json::array();
  for (const auto& [left, right] : pairs) {
    vocabulary[left + right] = 256 + merges.size();
    merges.push_back(Json::array({left, right}));
  }
  return {{"type", "BPE"},          {"dropout", nullptr},     {"unk_token", nullptr},
          {"byte_fallback", false}, {"ignore_merges", false}, {"vocab", vocabulary},
          {"merges", merges}};
}

inline Json special_token(int id, const char* content) {
  return {{"id", id},        {"content", content},  {"single_word", false}, {"lstrip", false},
          {"rstrip", false}, {"normalized", false}, {"special", true}};
}

}  // namespace tiny

/// Writes tokenizer.json, and a tokenizer_config.json with a ChatML template.
inline void write_tiny_tokenizer(const fs::path& folder) {
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", true},
                           {"use_regex", true}};
  write_json(folder / "tokenizer.json",
             {{"version", "1.0"},
              {"added_tokens", Json::array({tiny::special_token(kTinyEndOfText, "<|endoftext|>"),
                                            tiny::special_token(kTinyStartOfTurn, "<|im_start|>"),
                                            tiny::special_token(kTinyEndOfTurn, "<|im_end|>")})},
              {"normalizer", nullptr},
              {"pre_tokenizer", byte_level},
              {"post_processor", nullptr},
              {"decoder", byte_level},
              {"model", tiny::bpe_model()}});
  write_json(folder / "tokenizer_config.json",
             {{"tokenizer_class", "PreTrainedTokenizerFast"},
              {"bos_token", "<|endoftext|>"},
              {"eos_token", "<|im_end|>"},
              {"chat_template",
               "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
               "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"}});
}

}  // namespace bitwright
