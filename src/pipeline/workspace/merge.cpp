#include "pipeline/workspace/merge.h"

#include <algorithm>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/side_file.h"
#include "plan/names.h"
#include "report/record.h"

namespace bitwright {
namespace {

constexpr const char* kDecision = "merge.json";

bool is_loaded_with_weights(const std::string& name) {
  const SideFile kind = side_file_kind(name).value_or(SideFile::Description);
  return (name.ends_with(".safetensors") && !name.starts_with('.')) || name == kShardIndex ||
         name == "adapter_config.json" || kind == SideFile::Text || kind == SideFile::Processor;
}

/// Weights and the config that describes them go as close together as they can, and the record
/// last.
int turn_of(const std::string& name) {
  if (name == record_path("")) return 3;
  if (fs::path(name).filename() == "config.json") return 2;
  return name.ends_with(".safetensors") || name.ends_with(kShardIndex) || names_gguf_file(name) ? 1
                                                                                                : 0;
}

void remove_with_empty_folders(const fs::path& out, const std::string& name) {
  std::error_code not_empty;
  for (fs::path within = name; !within.empty() && !not_empty; within = within.parent_path())
    fs::remove(out / within, not_empty);
}

}  // namespace

void check_company(const fs::path& folder, const std::function<bool(const std::string&)>& goes) {
  if (!fs::is_directory(folder)) return;
  std::vector<std::string> strangers;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (is_loaded_with_weights(name) && !goes(name)) strangers.push_back(name);
  }
  if (strangers.empty()) return;
  std::ranges::sort(strangers);
  refuse(
      "{} holds {}, which bitwright did not write and loaders would mix with the new model; move "
      "that away, or choose another OUT",
      folder.string(), some_of(strangers));
}

void check_merge(const fs::path& staged, const fs::path& out, const FileSizes& stale) {
  const FileSizes files = files_under(staged);
  std::set<fs::path> models;
  for (const auto& [name, size] : files) {
    const fs::path within = name;
    if (is_shard_name(within.filename().string())) models.insert(within.parent_path());
    if (fs::is_directory(fs::symlink_status(out / name)))
      refuse("{} is a folder, but a file goes there; move it away", (out / name).string());
    for (fs::path above = within.parent_path(); !above.empty(); above = above.parent_path()) {
      const fs::file_status status = fs::symlink_status(out / above);
      if (fs::exists(status) && !fs::is_directory(status))
        refuse("{} is not a folder, but one goes there; move it away", (out / above).string());
    }
  }
  for (const fs::path& model : models) {
    check_company(out / model, [&](const std::string& name) {
      return files.contains(model / name) || stale.contains(model / name);
    });
  }
}

void begin_merge(const fs::path& scratch, const FileSizes& stale) {
  write_json(scratch / kDecision, stale);
}

bool finish_merge(const fs::path& scratch, const fs::path& staged, const fs::path& out) {
  if (!fs::exists(scratch / kDecision)) return false;
  if (fs::is_directory(out)) {
    const FileSizes stale = read_json(scratch / kDecision);
    std::vector<std::string> names;
    for (const auto& [name, size] : files_under(staged)) names.push_back(name);
    std::ranges::stable_sort(names, {}, turn_of);
    // Freeing a large file takes long. With a second name it is freed later, and each move is
    // quick.
    for (std::size_t i = 0; i < names.size(); ++i) {
      std::error_code ignored;
      fs::create_directories((out / names[i]).parent_path());
      fs::create_hard_link(out / names[i], scratch / fmt::format("replaced-{}", i), ignored);
    }
    for (const std::string& name : names) fs::rename(staged / name, out / name);
    for (const auto& [name, size] : stale) {
      if (is_as_written(out, name, size)) remove_with_empty_folders(out, name);
    }
  }
  fs::remove(scratch / kDecision);
  return true;
}

}  // namespace bitwright
