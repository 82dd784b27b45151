#include "text/added_token_list.h"

#include <algorithm>
#include <array>
#include <map>

#include "text/string_map.h"

namespace bitwright {
namespace {

constexpr auto kRoles = std::to_array<std::string_view>(
    {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"});

// New tokens are numbered in the order of the file, which a parsed object has lost.
std::vector<Json> values_as_written(const Json& object, std::string_view written) {
  std::multimap<std::size_t, Json> by_place;
  for (const auto& [key, value] : object.items()) {
    by_place.emplace(written.find('"' + key + '"'), value);
  }
  std::vector<Json> values;
  values.reserve(by_place.size());
  for (const auto& [place, value] : by_place) values.push_back(value);
  return values;
}

// Each is a text, or an object with a "content".
std::vector<Json> named_tokens(const Json& config, std::string_view written) {
  std::vector<Json> names;
  const auto append = [&](const auto& more) {
    names.insert(names.end(), more.begin(), more.end());
  };
  for (const std::string_view role : kRoles) names.push_back(config.value(role, Json()));
  Json others = Json::object();
  for (const auto& [key, value] : config.items()) {
    if (key.ends_with("_token") && std::ranges::count(kRoles, key) == 0) others[key] = value;
  }
  append(values_as_written(others, written));
  const Json extra = config.value("extra_special_tokens", Json());
  if (extra.is_object()) append(values_as_written(extra, written));
  const bool listed = extra.is_array() && !extra.empty();
  append(listed ? extra : config.value("additional_special_tokens", Json()));
  std::erase_if(names,
                [](const Json& name) { return !name.is_string() && !name.contains("content"); });
  return names;
}

// Text of the vocabulary that is named, such as "!" for padding, is cut out like any added token,
// but must still be printed.
Json named_token(const Json& name, const Json& vocab) {
  Json token = name.is_string() ? Json{{"content", name}} : name;
  const std::string text = token.at("content");
  token["special"] = !vocab.contains(text) || text.find_first_of("<[") != std::string::npos;
  token.emplace("normalized", false);
  return token;
}

// Those of "added_tokens_decoder" or else, as old checkpoints have them, of added_tokens.json.
std::vector<Json> numbered_tokens(const fs::path& folder, const Json& config,
                                  const StringMap<Json>& named) {
  std::map<std::pair<std::size_t, std::string>, Json> by_id;  // shorter numerals sort first
  if (config.contains("added_tokens_decoder")) {
    for (const auto& [id, token] : config["added_tokens_decoder"].items()) {
      by_id[{id.size(), id}] = token;
    }
  } else {
    const Json file = read_optional_json(folder / "added_tokens.json");
    for (const auto& [text, number] : file.items()) {
      const std::string id = number.dump();
      by_id[{id.size(), id}] = named.contains(text) ? named.at(text) : Json{{"content", text}};
    }
  }
  std::vector<Json> tokens;
  tokens.reserve(by_id.size());
  for (const auto& [id, token] : by_id) tokens.push_back(token);
  return tokens;
}

}  // namespace

Json list_added_tokens(const fs::path& folder, const TokenizerSpec& spec, bool rebuilt) {
  Json list = Json::array();
  StringMap<std::size_t> places;
  const auto add = [&](const Json& token, bool replaces) {
    const auto [place, fresh] = places.emplace(token.at("content").get<std::string>(), list.size());
    if (fresh || replaces) list[place->second] = token;
  };

  const fs::path config_file = folder / "tokenizer_config.json";
  std::vector<Json> named =
      named_tokens(spec.config, fs::exists(config_file) ? read_text(config_file) : "");
  StringMap<Json> named_by_text;
  for (Json& token : named) {
    token = named_token(token, spec.file.at("model").at("vocab"));
    named_by_text.emplace(token.at("content").get<std::string>(), token);
  }

  const bool config_lists = spec.config.contains("added_tokens_decoder");
  const bool saved = fs::exists(folder / "tokenizer.json");
  if (!(rebuilt && config_lists && saved)) {
    for (const Json& token : value_or(spec.file, "added_tokens", Json::array())) add(token, false);
  }
  const bool from_pieces = !rebuilt && !saved;
  for (Json& token : numbered_tokens(folder, spec.config, named_by_text)) {
    if (from_pieces) token["normalized"] = false;
    add(token, config_lists);
  }
  for (const Json& token : named) add(token, false);
  return list;
}

}  // namespace bitwright
