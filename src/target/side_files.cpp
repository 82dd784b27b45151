#include "target/side_files.h"

#include "base/json.h"
#include "checkpoint/side_file.h"

namespace bitwright {
namespace {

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

void copy_all(SideFile kind, const fs::path& from, const fs::path& to) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    if (entry.is_regular_file() && side_file_kind(name) == kind) replace(entry, to / name);
  }
}

}  // namespace

void copy_legal_files(const fs::path& from, const fs::path& to) {
  copy_all(SideFile::Legal, from, to);
}

void copy_side_files(const fs::path& from, const fs::path& to) {
  copy_legal_files(from, to);
  copy_all(SideFile::Text, from, to);
  for (const std::string_view folder : kSideFolders) {
    if (fs::is_directory(from / folder)) replace(from / folder, to / folder);
  }
  expose_chat_template(from, to);
}

void copy_processor_files(const fs::path& from, const fs::path& to) {
  copy_all(SideFile::Processor, from, to);
}

}  // namespace bitwright
