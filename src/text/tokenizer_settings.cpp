#include "text/tokenizer_settings.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "text/newlines.h"

namespace bitwright {
namespace {

// A token is named by its text, by {"content": text} or by its id. A name that matches no token is
// common (a pad id of -1) and means none.
std::optional<TokenId> resolve(const Json& name, const std::vector<Token>& tokens) {
  if (name.is_object()) return resolve(name.value("content", Json()), tokens);
  std::size_t id = tokens.size();
  if (name.is_number_unsigned()) id = name.get<std::size_t>();
  if (name.is_string()) {
    id = std::ranges::find(tokens, name.get<std::string>(), &Token::text) - tokens.begin();
  }
  if (id >= tokens.size() || tokens[id].type == TokenClass::Gap) return std::nullopt;
  return static_cast<TokenId>(id);
}

// Every id that `files` give `role` ("bos", "eos"), in the order of the files.
std::vector<TokenId> ids_for(const std::string& role, const std::vector<Json>& files,
                             const std::vector<Token>& tokens) {
  std::vector<TokenId> ids;
  for (const Json& file : files) {
    const Json names = file.value(role + "_token", file.value(role + "_token_id", Json()));
    for (const Json& name : names.is_array() ? names : Json::array({names})) {
      if (const auto id = resolve(name, tokens)) ids.push_back(*id);
    }
  }
  return ids;
}

// Returns whether it says which tokens to add.
bool read_post_processor(const Json& spec, Vocabulary& vocabulary) {
  if (spec.is_null()) return false;
  bool decides = false;
  const std::string type = spec.at("type");
  if (type == "Sequence") {
    for (const Json& inner : spec.at("processors"))
      decides |= read_post_processor(inner, vocabulary);
  } else if (type == "TemplateProcessing") {
    const Json& items = spec.at("single");
    const auto take = [&](const Json& item, std::optional<TokenId>& id) {
      if (!item.contains("SpecialToken")) return false;
      const std::string name = item.at("SpecialToken").at("id");
      id = resolve(spec.at("special_tokens").at(name).at("ids").at(0), vocabulary.tokens);
      if (!id) refuse("the tokenizer's post-processor adds {}, which is not a token", name);
      return true;
    };
    vocabulary.add_bos = take(items.at(0), vocabulary.bos);
    vocabulary.add_eos = take(items.at(items.size() - 1), vocabulary.eos);
    decides = true;
  } else if (type != "ByteLevel") {
    refuse(
        "the tokenizer's post-processor {} is not supported; ByteLevel and TemplateProcessing are",
        type);
  }
  return decides;
}

// As in transformers, a template in a file of its own replaces one inside JSON.
std::map<std::string, std::string> read_chat_templates(const fs::path& folder, const Json& config) {
  std::map<std::string, std::string> templates;
  if (const fs::path file = folder / "tokenizer-compat/chat_template.jinja"; fs::exists(file)) {
    templates["default"] = with_unix_newlines(read_text(file));  // Qwen4 has no other
  }
  for (const Json& file : {read_optional_json(folder / "chat_template.json"), config}) {
    const Json stored = file.value("chat_template", Json::array());
    if (stored.is_string()) templates["default"] = stored;
    if (!stored.is_array()) continue;
    for (const Json& named : stored) templates[named.at("name")] = named.at("template");
  }
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file)) {
    templates["default"] = with_unix_newlines(read_text(file));
  }
  if (const fs::path more = folder / "additional_chat_templates"; fs::is_directory(more)) {
    for (const fs::path& file : fs::directory_iterator(more)) {
      if (file.extension() == ".jinja")
        templates[file.stem().string()] = with_unix_newlines(read_text(file));
    }
  }
  return templates;
}

// `generate` stops at the ids of generation_config.json, and only without that file at those of
// config.json. The tokenizer's own EOS, which chat templates write, counts too unless it is
// ordinary text.
std::vector<TokenId> read_stop_ids(const fs::path& folder, const std::vector<Json>& tokenizer_files,
                                   const std::vector<Json>& model_files,
                                   const Vocabulary& vocabulary) {
  const std::vector<Token>& tokens = vocabulary.tokens;
  const bool own_file = fs::exists(folder / "generation_config.json");
  std::vector<TokenId> generated;
  for (const Json& file : model_files) {
    generated = ids_for("eos", std::vector<Json>(1, file), tokens);
    if (own_file || !generated.empty()) break;
  }
  std::vector<TokenId> ids = ids_for("eos", tokenizer_files, tokens);
  if (ids.size() > 1) ids.resize(1);
  if (!ids.empty() && !generated.empty() && !vocabulary.add_eos &&
      tokens[ids[0]].text.find_first_of("<[") == std::string::npos &&
      std::ranges::count(generated, ids[0]) == 0) {
    ids.clear();
  }
  if (vocabulary.eos) ids.insert(ids.begin(), *vocabulary.eos);
  ids.insert(ids.end(), generated.begin(), generated.end());
  if (ids.empty()) ids = ids_for("eos", model_files, tokens);
  std::set<TokenId> seen;
  std::erase_if(ids, [&](TokenId id) { return !seen.insert(id).second; });
  return ids;
}

// What llama.cpp does where nothing says: it adds BOS for SentencePiece, and for the tokenizers
// that take whole words, which are Llama 3's and Tekken.
bool adds_bos_unasked(const Json& config, const Vocabulary& vocabulary) {
  if (vocabulary.kind == TokenizerKind::SentencePiece) return vocabulary.bos.has_value();
  return vocabulary.splitting.ignore_merges &&
         !ids_for("bos", std::vector<Json>(1, config), vocabulary.tokens).empty();
}

}  // namespace

void read_tokenizer_settings(const fs::path& folder, const TokenizerSpec& spec,
                             Vocabulary& vocabulary) {
  const std::vector<Json> tokenizer_files{spec.config,
                                          read_optional_json(folder / "special_tokens_map.json")};
  const Json model = read_optional_json(folder / "config.json");
  const std::vector<Json> model_files{read_optional_json(folder / "generation_config.json"), model,
                                      value_or(model, "text_config", Json::object())};
  const bool decided = read_post_processor(spec.file.value("post_processor", Json()), vocabulary);
  for (const auto& [role, id] :
       {std::pair{"bos", &vocabulary.bos}, {"pad", &vocabulary.pad}, {"unk", &vocabulary.unk}}) {
    for (const auto* files : {&tokenizer_files, &model_files}) {
      const std::vector<TokenId> named = ids_for(role, *files, vocabulary.tokens);
      if (!*id && !named.empty()) *id = named.front();
    }
  }
  if (!decided) vocabulary.add_bos = adds_bos_unasked(spec.config, vocabulary);
  vocabulary.add_bos = value_or(spec.config, "add_bos_token", vocabulary.add_bos) && vocabulary.bos;
  vocabulary.add_eos = value_or(spec.config, "add_eos_token", vocabulary.add_eos);
  vocabulary.stop_ids = read_stop_ids(folder, tokenizer_files, model_files, vocabulary);
  if (!vocabulary.stop_ids.empty()) vocabulary.eos = vocabulary.stop_ids.front();
  vocabulary.chat_templates = read_chat_templates(folder, spec.config);
  // Gemma 4's tokenizer leaves BOS to the chat template, but the model needs it before any text.
  if (vocabulary.bos && std::ranges::count(vocabulary.tokens, "<|turn>", &Token::text) > 0) {
    vocabulary.add_bos = true;
  }
}

}  // namespace bitwright
