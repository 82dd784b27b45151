#include "pipeline/workspace/owned_files.h"

#include <vector>

#include "base/error.h"
#include "checkpoint/safetensors.h"
#include "pipeline/run/provenance.h"
#include "plan/document.h"
#include "report/card.h"

namespace bitwright {
namespace {

constexpr const char* kListKey = "files";

/// Whether `record`, of release 0.1.0, speaks of the file of this name beside it.
bool is_implied(const Record& record, const std::string& name) {
  if (!record.is_gguf()) {
    return is_shard_name(name) || name == kShardIndex || name == "config.json" ||
           name == "kv_config.json";
  }
  const std::string file = record.file.value_or("");
  if (names_gguf_file(name) && record_path(name) == record_path(file)) return true;
  return record.costs.vision_bytes &&
         (name == "mmproj-" + file || name == "mmproj-" + file_stem(record.costs.model) + ".gguf");
}

/// Those records have no list. Their weights are known by their names and their total size.
/// A tokenizer's files or a template could as well be the user's.
FileSizes implied_files(const fs::path& index, const fs::path& folder) {
  FileSizes all;
  for (const fs::path& path : record_files(index)) {
    const Record record = read_record(path);
    const fs::path within = path.lexically_relative(index.parent_path());
    FileSizes own;
    std::uintmax_t weights = 0;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder / within.parent_path())) {
      const std::string name = entry.path().filename();
      if (!entry.is_regular_file() || !is_implied(record, name)) continue;
      own[within.parent_path() / name] = entry.file_size();
      if (names_gguf_file(name) || is_shard_name(name)) weights += entry.file_size();
    }
    if (std::cmp_equal(weights, record.bytes)) all.merge(own);
    if (path != index) all[within] = fs::file_size(path);
  }
  return all;
}

}  // namespace

FileSizes files_under(const fs::path& folder) {
  FileSizes files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(folder)] = entry.file_size();
  }
  return files;
}

bool is_as_written(const fs::path& folder, const std::string& name, std::uintmax_t size) {
  const fs::path within = name;
  if (within.is_absolute() || name.find('\0') != std::string::npos) return false;
  fs::path path = folder;
  std::error_code absent;
  for (const fs::path& part : within) {
    path /= part;
    if (part.string().starts_with('.') || fs::is_symlink(path, absent)) return false;
  }
  return within.filename() == kCardName ? is_unedited_card(path)
                                        : fs::file_size(path, absent) == size && !absent;
}

FileSizes owned_files(const fs::path& record, const fs::path& folder) {
  FileSizes files;
  try {
    const Json document = read_document(record);
    const JsonPlace root(document, record.string());
    if (const std::string kind = document_kind(root); kind != "record" && kind != "ladder")
      return {};
    files = root[kListKey].empty() ? implied_files(record, folder) : root[kListKey].as<FileSizes>();
  } catch (const InputError&) {
    return {};
  }
  std::erase_if(files,
                [&](const auto& file) { return !is_as_written(folder, file.first, file.second); });
  return files;
}

void list_files_in(const fs::path& record, const FileSizes& files) {
  Json document = read_json(record);
  document[kListKey] = files;
  write_json(record, document);
}

}  // namespace bitwright
