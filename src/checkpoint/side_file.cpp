#include "checkpoint/side_file.h"

#include <algorithm>
#include <array>
#include <regex>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace bitwright {
namespace {

constexpr std::size_t kMaxModules = 64;

}  // namespace

std::optional<SideFile> side_file_kind(const std::string& name) {
  const auto row = [](SideFile kind, const char* pattern) {
    return std::pair(kind, std::regex(pattern, std::regex::icase));
  };
  static const std::array kKinds{
      row(SideFile::Description, R"(config\.json|readme\.md)"),
      row(SideFile::Legal, R"((licen[cs]e|notice|use_policy)[^/]{0,200})"),
      row(SideFile::Text,
          R"((tokenizer|tekken|special_tokens_map|added_tokens|vocab|modules|chat_template)\.json)"
          R"(|((generation|tokenizer|sentence_\w{1,20})_config|config_sentence_transformers)\.json)"
          R"(|merges\.txt|tokenizer\.model|chat_template\.jinja)"
          R"(|additional_chat_templates/[^/]{1,200}\.jinja|1_Pooling/config\.json)"
          R"(|tokenizer-compat/chat_template\.jinja)"),
      row(SideFile::Processor, R"((processor|(video_)?preprocessor)_config\.json)"),
      row(SideFile::Adapter, R"(adapter_config\.json)")};
  for (const auto& [kind, pattern] : kKinds) {
    if (std::regex_match(name, pattern)) return kind;
  }
  return std::nullopt;
}

std::vector<std::string> module_folders(const fs::path& folder) {
  const fs::path file = folder / "modules.json";
  if (!fs::exists(file)) return {};
  const Json modules = read_json(file);
  if (!modules.is_array() || modules.size() > kMaxModules) {
    refuse("{} must be a list of at most {} modules", file.string(), kMaxModules);
  }
  // Up to three names, none of which is hidden or leads upwards.
  static const std::regex kInside(R"(\w[\w .+-]{0,99}(/\w[\w .+-]{0,99}){0,2}/?)");
  std::vector<std::string> folders;
  for (const Json& module : modules) {
    const auto text = [&](const char* key) {
      return module.contains(key) && module[key].is_string() ? module[key].get<std::string>() : "";
    };
    std::string path = text("path");
    if (path.starts_with("./")) path.erase(0, 2);
    if (path.empty() || path == "." || text("type").ends_with(".Transformer")) continue;
    if (!std::regex_match(path, kInside)) {
      refuse("{} names {:.200?}, which is not a folder within the model's; correct it",
             file.string(), path);
    }
    if (path.ends_with('/')) path.pop_back();
    if (std::ranges::count(folders, path) == 0) folders.push_back(std::move(path));
  }
  return folders;
}

std::vector<std::string> module_files(const std::vector<std::string>& paths) {
  const auto is_safetensors = [](const std::string& path) {
    return path.ends_with(".safetensors");
  };
  const bool needs_pickle = std::ranges::none_of(paths, is_safetensors);
  std::vector<std::string> files = paths;
  std::erase_if(files, [&](const std::string& path) {
    return !path.ends_with(".json") && !is_safetensors(path) &&
           !(needs_pickle && path.ends_with("/pytorch_model.bin"));
  });
  return files;
}

}  // namespace bitwright
