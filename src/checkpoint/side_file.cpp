#include "checkpoint/side_file.h"

#include <array>
#include <regex>
#include <utility>

namespace bitwright {

std::optional<SideFile> side_file_kind(const std::string& name) {
  const auto row = [](SideFile kind, const char* pattern) {
    return std::pair(kind, std::regex(pattern, std::regex::icase));
  };
  static const std::array kKinds{
      row(SideFile::Description, R"(config\.json|readme\.md)"),
      row(SideFile::Legal, R"((licen[cs]e|notice|use_policy)[^/]{0,200})"),
      row(SideFile::Text,
          R"((tokenizer|tekken|special_tokens_map|added_tokens|vocab|modules|chat_template)\.json)"
          R"(|((generation|tokenizer|sentence_bert)_config|config_sentence_transformers)\.json)"
          R"(|merges\.txt|tokenizer\.model|chat_template\.jinja)"
          R"(|additional_chat_templates/[^/]{1,200}\.jinja|1_Pooling/config\.json)"),
      row(SideFile::Processor, R"((processor|(video_)?preprocessor)_config\.json)")};
  for (const auto& [kind, pattern] : kKinds) {
    if (std::regex_match(name, pattern)) return kind;
  }
  return std::nullopt;
}

}  // namespace bitwright
