#include "target/chat_template.h"

#include "base/error.h"
#include "base/json.h"
#include "base/letters.h"
#include "base/python_json.h"
#include "base/utf8.h"
#include "target/gguf/rewrite.h"
#include "text/newlines.h"

namespace bitwright {
namespace {

constexpr const char* kKey = "chat_template";

/// The template itself, or the default one in a list of named templates. Null if there is none.
Json* default_template(Json& settings) {
  const auto found = settings.find(kKey);
  if (found == settings.end()) return nullptr;
  if (!found->is_array()) return found->is_string() ? &*found : nullptr;
  for (Json& named : *found) {
    if (named.contains("name") && named["name"] == "default") return &named["template"];
  }
  return nullptr;
}

}  // namespace

std::string read_chat_template(const fs::path& file) {
  const std::string option = "--chat-template " + file.string();
  if (!fs::is_regular_file(file)) refuse("{} is not a file", option);
  if (fs::file_size(file) > kMaxChatTemplateBytes)
    refuse("{} is over the limit of {} bytes", option, kMaxChatTemplateBytes);
  std::string text = read_text(file);
  if (text.find('\0') != std::string::npos || as_utf8(text) != text)
    refuse("{} is not UTF-8 text; save it as that", option);
  if (lowercase(file.extension().string()) == ".json") {
    Json settings = read_json(file);
    const Json* found = default_template(settings);
    if (found == nullptr || !found->is_string()) refuse("{} has no \"{}\"", option, kKey);
    text = *found;
  }
  if (text.find("{{") == std::string::npos && text.find("{%") == std::string::npos)
    refuse("{} holds no Jinja template", option);
  return with_unix_newlines(text);
}

// The Jinja file wins in transformers, but other loaders read only the copies within JSON.
void put_chat_template(const fs::path& from, const fs::path& to, const std::string& text) {
  write_text(to / "chat_template.jinja", text);
  for (const char* name :
       {"tokenizer_config.json", "chat_template.json", "processor_config.json"}) {
    if (!fs::exists(from / name)) continue;
    Json settings = read_json(from / name);
    if (Json* found = default_template(settings)) {
      *found = text;
      write_python_json(to / name, settings);
    }
  }
}

void copy_with_chat_template(const fs::path& from, const fs::path& to, const std::string& text) {
  gguf::copy_with_text(from, to, "tokenizer.chat_template", text);
}

}  // namespace bitwright
