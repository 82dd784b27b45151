#include "target/side_files.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "target/names.h"

namespace bitwright {
namespace {

constexpr std::array kFiles{"added_tokens.json",  "chat_template.jinja",
                            "chat_template.json", "generation_config.json",
                            "merges.txt",         "special_tokens_map.json",
                            "tekken.json",        "tokenizer.json",
                            "tokenizer.model",    "tokenizer_config.json",
                            "vocab.json",         "config_sentence_transformers.json",
                            "modules.json",       "sentence_bert_config.json"};
constexpr std::array kLegalPrefixes{"licence", "license", "notice", "use_policy"};
constexpr std::array kFolders{"additional_chat_templates", "1_Pooling"};

constexpr std::array kProcessorFiles{"preprocessor_config.json", "processor_config.json",
                                     "video_preprocessor_config.json"};

// Only a processor reads chat_template.json, so a runtime that loads text alone would find none.
void expose_chat_template(const fs::path& from, const fs::path& to) {
  if (!fs::exists(from / "chat_template.json") || fs::exists(from / "chat_template.jinja")) return;
  const fs::path settings = from / "tokenizer_config.json";
  if (fs::exists(settings) && read_json(settings).contains("chat_template")) return;
  const Json file = read_json(from / "chat_template.json");
  if (file.contains("chat_template") && file["chat_template"].is_string()) {
    write_text(to / "chat_template.jinja", file["chat_template"].get<std::string>());
  }
}

// A run that was stopped may have left a copy, which may be read-only.
void replace(const fs::path& from, const fs::path& to) {
  fs::remove_all(to);
  fs::copy(from, to);
}

bool is_side_file(const std::string& name) {
  const std::string lower = lowercase(name);
  return std::ranges::find(kFiles, name) != kFiles.end() ||
         std::ranges::any_of(kLegalPrefixes, [&](const char* p) { return lower.starts_with(p); });
}

}  // namespace

void copy_side_files(const fs::path& from, const fs::path& to) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const std::string name = entry.path().filename().string();
    if (entry.is_regular_file() && is_side_file(name)) replace(entry, to / name);
  }
  for (const char* folder : kFolders) {
    if (fs::is_directory(from / folder)) replace(from / folder, to / folder);
  }
  expose_chat_template(from, to);
}

void copy_processor_files(const fs::path& from, const fs::path& to) {
  for (const char* name : kProcessorFiles) {
    if (fs::is_regular_file(from / name)) replace(from / name, to / name);
  }
}

}  // namespace bitwright
