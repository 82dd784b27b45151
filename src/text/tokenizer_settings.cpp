#include "text/tokenizer_settings.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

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

void read_post_processor(const Json& spec, Vocabulary& vocabulary) {
  if (spec.is_null()) return;
  const std::string type = spec.at("type");
  if (type == "Sequence") {
    for (const Json& inner : spec.at("processors")) read_post_processor(inner, vocabulary);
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
  } else if (type != "ByteLevel") {
    refuse(
        "the tokenizer's post-processor {} is not supported; ByteLevel and TemplateProcessing are",
        type);
  }
}

// As in transformers, a template in a file of its own replaces one inside JSON.
std::map<std::string, std::string> read_chat_templates(const fs::path& folder, const Json& config) {
  std::map<std::string, std::string> templates;
  for (const Json& file : {read_optional_json(folder / "chat_template.json"), config}) {
    const Json stored = file.value("chat_template", Json::array());
    if (stored.is_string()) templates["default"] = stored;
    if (!stored.is_array()) continue;
    for (const Json& named : stored) templates[named.at("name")] = named.at("template");
  }
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file)) {
    templates["default"] = read_text(file);
  }
  if (const fs::path more = folder / "additional_chat_templates"; fs::is_directory(more)) {
    for (const fs::path& file : fs::directory_iterator(more)) {
      if (file.extension() == ".jinja") templates[file.stem().string()] = read_text(file);
    }
  }
  return templates;
}

}  // namespace

Json read_optional_json(const fs::path& path) {
  return fs::exists(path) ? read_json(path) : Json::object();
}

void read_tokenizer_settings(const fs::path& folder, const Json& post_processor,
                             Vocabulary& vocabulary) {
  std::vector<Json> files;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json",
                           "generation_config.json", "config.json"}) {
    files.push_back(read_optional_json(folder / name));
  }
  if (Json text = files.back().value("text_config", Json()); text.is_object()) {
    files.push_back(std::move(text));
  }
  read_post_processor(post_processor, vocabulary);
  for (const auto& [role, id] : {std::pair{"bos", &vocabulary.bos},
                                 {"eos", &vocabulary.eos},
                                 {"pad", &vocabulary.pad},
                                 {"unk", &vocabulary.unk}}) {
    const std::vector<TokenId> named = ids_for(role, files, vocabulary.tokens);
    if (!*id && !named.empty()) *id = named.front();
  }
  if (vocabulary.eos) vocabulary.stop_ids = {*vocabulary.eos};
  for (const TokenId id : ids_for("eos", files, vocabulary.tokens)) {
    if (std::ranges::count(vocabulary.stop_ids, id) == 0) vocabulary.stop_ids.push_back(id);
  }
  vocabulary.chat_templates = read_chat_templates(folder, files.front());
  // Gemma 4's tokenizer leaves BOS to the chat template, but the model needs it before any text.
  if (vocabulary.bos && std::ranges::count(vocabulary.tokens, "<|turn>", &Token::text) > 0) {
    vocabulary.add_bos = true;
  }
}

}  // namespace bitwright
