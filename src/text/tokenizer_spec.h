#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace bitwright {

/// The longest token from which merges are derived, in bytes. Real ones are under 100.
inline constexpr std::size_t kMaxTokenBytes = 1024;

/// A tokenizer of any origin, in the terms of the two files that transformers saves.
struct TokenizerSpec {
  Json file = Json::object();    ///< As tokenizer.json.
  Json config = Json::object();  ///< As tokenizer_config.json.
};

/// A JSON file that a checkpoint may lack; if it does, an empty object.
Json read_optional_json(const fs::path& path);

/// `object[key]`, or `otherwise` if that is missing or null.
Json value_or(const Json& object, const std::string& key, const Json& otherwise);

/// Every way in which two of `tokens` spell a third, in the order of the third. These merges do
/// what SentencePiece and tiktoken do, which rank tokens and not pairs.
Json merges_of_ranked(const std::vector<std::string>& tokens);

/// Two pre-tokenizers and a normalizer. An empty `pattern` stands for GPT-2's.
Json byte_level_step(std::string_view pattern, bool prefix_space);
Json metaspace_step(std::string_view prepend_scheme);
Json mark_spaces_step();

}  // namespace bitwright
