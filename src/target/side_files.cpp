#include "target/side_files.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "target/experts.h"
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

// Keys that hold a local path, name code that is not copied, or describe the source's storage.
constexpr std::array kDroppedKeys{"_name_or_path", "name_or_path", "auto_map",
                                  "model_file",    "quantization", "quantization_config"};

bool is_side_file(const std::string& name) {
  const std::string lower = lowercase(name);
  return std::ranges::find(kFiles, name) != kFiles.end() ||
         std::ranges::any_of(kLegalPrefixes, [&](const char* p) { return lower.starts_with(p); });
}

void drop_keys(Json& config) {
  for (const char* key : kDroppedKeys) config.erase(key);
  for (Json& value : config) {
    if (value.is_object()) drop_keys(value);
  }
}

}  // namespace

void copy_side_files(const fs::path& from, const fs::path& to) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const std::string name = entry.path().filename().string();
    if (entry.is_regular_file() && is_side_file(name)) fs::copy_file(entry, to / name);
  }
  for (const char* folder : kFolders) {
    if (fs::is_directory(from / folder)) fs::copy(from / folder, to / folder);
  }
}

Json portable_config(const Source& source, FloatType type) {
  Json config = source.config();
  drop_keys(config);
  describe_experts(source.architecture(), config);
  const char* dtype = type == FloatType::F16 ? "float16" : "bfloat16";
  config["torch_dtype"] = dtype;
  if (config.contains("dtype")) config["dtype"] = dtype;
  return config;
}

}  // namespace bitwright
