#include "text/tokenizer_files.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "text/added_token_list.h"
#include "text/sentencepiece_model.h"
#include "text/split_patterns.h"
#include "text/tekken.h"
#include "text/tokenizer_class.h"

namespace bitwright {
namespace {

// special_tokens_map.json counts only in checkpoints from before "added_tokens_decoder".
Json read_config(const fs::path& folder) {
  Json config = read_optional_json(folder / "tokenizer_config.json");
  if (!config.contains("added_tokens_decoder")) {
    config.update(read_optional_json(folder / "special_tokens_map.json"));
  }
  return config;
}

Json read_vocab_and_merges(const fs::path& folder) {
  Json file;
  file["model"]["vocab"] = read_json(folder / "vocab.json");
  Json& merges = file["model"]["merges"] = Json::array();
  std::istringstream lines(read_text(folder / "merges.txt"));
  for (std::string line; std::getline(lines, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (!line.empty() && !line.starts_with("#version")) merges.push_back(line);
  }
  return file;
}

TokenizerKind kind_of(const Json& file) {
  const bool bytes =
      file.value("pre_tokenizer", Json()).dump().find(R"("ByteLevel")") != std::string::npos;
  return bytes ? TokenizerKind::ByteLevel : TokenizerKind::SentencePiece;
}

// Mistral Small 3.1's tokenizer.json has Llama 3's pattern by mistake. Empty if nothing mends it.
std::string mended_pattern(const fs::path& folder, const Json& config) {
  if (const fs::path tekken = folder / "tekken.json"; fs::exists(tekken)) {
    return read_json(tekken).at("config").at("pattern");
  }
  return std::string(value_or(config, "fix_mistral_regex", false) ? kTekkenPattern : "");
}

// `chosen` is the class that is to load it, which vocab.json cannot do without.
TokenizerSpec read_tokens(const fs::path& folder, const Json& config, const Json& model,
                          const TokenizerRule& rule, const TokenizerClass*& chosen) {
  const auto has = [&](const char* name) { return fs::exists(folder / name); };
  TokenizerSpec spec;
  if (has("tokenizer.json")) {
    const std::string pattern = rule.prefers_tekken ? mended_pattern(folder, config) : "";
    spec.file = read_json(folder / "tokenizer.json");
    if (!pattern.empty() && kind_of(spec.file) == TokenizerKind::ByteLevel) {
      spec.file["pre_tokenizer"] = byte_level_step(pattern, false);
    }
  } else if (has("tekken.json")) {
    spec = read_tekken(folder / "tekken.json");
    chosen = nullptr;
  } else if (has("tokenizer.model")) {
    const bool by_class = chosen != nullptr && chosen->kind == TokenizerKind::SentencePiece;
    spec = read_sentencepiece_model(folder / "tokenizer.model", config, by_class);
  } else if (has("vocab.json") && has("merges.txt")) {
    if (chosen == nullptr) chosen = named_class(config, model, rule);
    if (chosen == nullptr || chosen->kind != TokenizerKind::ByteLevel) {
      refuse(
          "vocab.json and merges.txt in {} do not say how text is split; add its tokenizer.json, "
          "or "
          "set tokenizer_class in tokenizer_config.json to GPT2Tokenizer or Qwen2Tokenizer",
          folder.string());
    }
    spec.file = read_vocab_and_merges(folder);
    spec.file["pre_tokenizer"] = byte_level_step("", false);
  } else {
    refuse(
        "{} is missing, and so are tekken.json, tokenizer.model, and vocab.json with merges.txt; "
        "copy the model's tokenizer there, or write it with AutoTokenizer's save_pretrained",
        (folder / "tokenizer.json").string());
  }
  return spec;
}

// A default that names no token is left out, since the model cannot have learnt it.
void add_defaults(Json& config, const Json& defaults, const Json& file) {
  const Json added = value_or(file, "added_tokens", Json::array());
  const auto is_token = [&](const Json& text) {
    return file.at("model").at("vocab").contains(text.get<std::string>()) ||
           std::ranges::any_of(added,
                               [&](const Json& token) { return token.at("content") == text; });
  };
  for (const auto& [key, value] : defaults.items()) {
    if (!key.ends_with("_token") || is_token(value)) config.emplace(key, value);
  }
}

}  // namespace

TokenizerSpec read_tokenizer_files(const fs::path& folder, const TokenizerRule& rule) {
  Json config = read_config(folder);
  const Json model = read_optional_json(folder / "config.json");
  const TokenizerClass* chosen = loading_class(config, model, rule);
  TokenizerSpec spec = read_tokens(folder, config, model, rule, chosen);
  // DeepSeek's byte-level tokenizers name Llama's class.
  if (chosen != nullptr && chosen->kind != kind_of(spec.file)) chosen = nullptr;
  if (chosen != nullptr) {
    chosen->prepare(spec.file, config);
    add_defaults(config, Json::parse(chosen->defaults), spec.file);
  }
  if (fs::exists(folder / "chat_template.json")) spec.config.erase("chat_template");
  add_defaults(config, spec.config, spec.file);
  // With a tokenizer.json, only its post-processor adds EOS.
  if (fs::exists(folder / "tokenizer.json")) config.erase("add_eos_token");
  spec.config = std::move(config);
  spec.file["added_tokens"] = list_added_tokens(folder, spec, chosen != nullptr);
  return spec;
}

}  // namespace bitwright
