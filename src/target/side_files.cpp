#include "target/side_files.h"

#include <sstream>
#include <utility>

#include "base/json.h"
#include "base/python_json.h"
#include "checkpoint/side_file.h"
#include "text/newlines.h"
#include "text/tokenizer_spec.h"

namespace bitwright {
namespace {

// Only a processor reads chat_template.json, and only mlx-vlm's looks in tokenizer-compat, so a
// runtime that loads text alone would find none.
void expose_chat_template(const fs::path& from, const fs::path& to) {
  const fs::path exposed = to / "chat_template.jinja";
  if (fs::exists(from / exposed.filename()) ||
      read_optional_json(from / "tokenizer_config.json").contains("chat_template"))
    return;
  const Json own = read_optional_json(from / "chat_template.json").value("chat_template", Json());
  if (own.is_string()) return write_text(exposed, own.get<std::string>());
  if (const fs::path file = from / "tokenizer-compat" / exposed.filename(); fs::exists(file))
    write_text(exposed, with_unix_newlines(read_text(file)));
}

// A run that was stopped may have left a copy, which may be read-only.
void replace(const fs::path& from, const fs::path& to) {
  fs::remove_all(to);
  fs::create_directories(to.parent_path());
  fs::copy(from, to, fs::copy_options::recursive);
}

// Python's readers stop at a byte-order mark, and that of merges.txt at a blank line.
void copy_for_python(const fs::path& from, const fs::path& to) {
  if (from.extension() == ".model") return replace(from, to);
  std::string text = read_text(from);
  if (from.extension() == ".jinja") text = with_unix_newlines(text);
  if (from.filename() == "merges.txt") {
    std::istringstream lines(std::exchange(text, ""));
    for (std::string line; std::getline(lines, line);) {
      line.erase(line.find_last_not_of(" \t\r") + 1);
      if (!line.empty()) text += line + '\n';
    }
  }
  fs::remove_all(to);
  write_text(to, text);
}

void copy_all(SideFile kind, const fs::path& from, const fs::path& to) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    if (!entry.is_regular_file() || side_file_kind(name) != kind) continue;
    (kind == SideFile::Legal ? replace : copy_for_python)(entry, to / name);
  }
}

}  // namespace

void copy_legal_files(const fs::path& from, const fs::path& to) {
  copy_all(SideFile::Legal, from, to);
}

void copy_side_files(const fs::path& from, const fs::path& to) {
  copy_legal_files(from, to);
  copy_all(SideFile::Text, from, to);
  std::vector<std::string> folders = module_folders(from);
  for (const std::string_view folder : kSideFolders) folders.emplace_back(folder);
  for (const std::string& folder : folders) {
    if (!fs::is_directory(from / folder)) continue;
    replace(from / folder, to / folder);
    for (const fs::path& file : fs::directory_iterator(from / folder)) {
      if (file.extension() == ".jinja" || file.extension() == ".json")
        copy_for_python(file, to / folder / file.filename());
    }
  }
  expose_chat_template(from, to);
}

void copy_processor_files(const fs::path& from, const fs::path& to) {
  copy_all(SideFile::Processor, from, to);
}

void put_stop_id_first(const fs::path& from, const fs::path& to, const Json& config,
                       std::int64_t token) {
  constexpr const char* kKey = "eos_token_id";
  Json settings = read_optional_json(from / "generation_config.json");
  Json ids = Json::array({token});
  for (const Json& id : settings.value(kKey, config.value(kKey, Json()))) {
    if (id != token) ids.push_back(id);
  }
  if (settings.empty() && ids.size() == 1) return;
  settings[kKey] = ids;
  write_python_json(to / "generation_config.json", settings);
}

}  // namespace bitwright
