#include "text/tokenizer_spec.h"

#include <unordered_set>

#include "base/error.h"

namespace bitwright {

Json read_optional_json(const fs::path& path) {
  if (!fs::exists(path)) return Json::object();
  Json file = read_json(path);
  if (!file.is_object()) refuse("{} is malformed: it must hold a JSON object", path.string());
  return file;
}

Json value_or(const Json& object, const std::string& key, const Json& otherwise) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? otherwise : *found;
}

Json merges_of_ranked(const std::vector<std::string>& tokens) {
  const std::unordered_set<std::string_view> known(tokens.begin(), tokens.end());
  Json merges = Json::array();
  for (const std::string_view token : tokens) {
    if (token.size() > kMaxTokenBytes) {
      refuse("the tokenizer has a token of {} bytes, and the limit is {}", token.size(),
             kMaxTokenBytes);
    }
    for (std::size_t cut = 1; cut < token.size(); ++cut) {
      const std::string_view left = token.substr(0, cut);
      const std::string_view right = token.substr(cut);
      if (known.contains(left) && known.contains(right))
        merges.push_back(Json::array({left, right}));
    }
  }
  return merges;
}

Json byte_level_step(std::string_view pattern, bool prefix_space) {
  Json bytes = {
      {"type", "ByteLevel"}, {"add_prefix_space", prefix_space}, {"use_regex", pattern.empty()}};
  if (pattern.empty()) return bytes;
  const Json split = {
      {"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}};
  return {{"type", "Sequence"}, {"pretokenizers", Json::array({split, bytes})}};
}

Json metaspace_step(std::string_view prepend_scheme) {
  return {{"type", "Metaspace"},
          {"replacement", "\u2581"},
          {"prepend_scheme", prepend_scheme},
          {"split", false}};
}

Json mark_spaces_step() {
  return {{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", "\u2581"}};
}

}  // namespace bitwright
