#include "target/stored_model.h"

#include <fmt/ranges.h>

#include <optional>
#include <set>

#include "base/error.h"
#include "base/letters.h"
#include "target/folder_model.h"
#include "target/gguf/gguf.h"
#include "target/names.h"

namespace bitwright {
namespace {

struct FolderTop {
  bool has_safetensors = false;
  std::set<std::string> gguf_models;
};

FolderTop top_of(const fs::path& folder) {
  FolderTop top;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    top.has_safetensors |= name.ends_with(".safetensors");
    if (starts_gguf_model(name)) top.gguf_models.insert(name);
  }
  return top;
}

}  // namespace

bool starts_gguf_model(const fs::path& file) {
  const std::string name = lowercase(file.filename().string());
  if (!name.ends_with(".gguf") || name.starts_with('.')) return false;
  if (name.find("mmproj") != std::string::npos) return false;
  constexpr std::string_view kFirstPart = "-00001-of-";
  return name.find("-of-0") == std::string::npos || name.find(kFirstPart) != std::string::npos;
}

bool holds_one_model(const fs::path& folder) {
  const FolderTop top = top_of(folder);
  return top.has_safetensors || top.gguf_models.size() == 1;
}

std::optional<fs::path> find_gguf(const fs::path& path) {
  if (!fs::exists(path)) refuse("{} does not exist", path.string());
  if (!fs::is_directory(path)) {
    if (lowercase(path.extension().string()) == ".gguf") return path;
    refuse("{} is not a .gguf file; for safetensors, give the folder", path.string());
  }
  const auto [has_safetensors, models] = top_of(path);
  if (has_safetensors) return std::nullopt;
  if (models.empty()) refuse("{} holds no .gguf or .safetensors model", path.string());
  if (models.size() > 1) {
    refuse("{} holds several models; name one of {}", path.string(), fmt::join(models, ", "));
  }
  return path / *models.begin();
}

std::unique_ptr<StoredModel> open_stored_model(const fs::path& path, const Source& source) {
  const std::optional<fs::path> gguf = find_gguf(path);
  return gguf ? open_gguf_model(*gguf, source) : open_folder_model(path, source);
}

ModelSummary summarize_model(const fs::path& path) {
  const std::optional<fs::path> gguf = find_gguf(path);
  return gguf ? summarize_gguf(*gguf) : summarize_folder(path);
}

}  // namespace bitwright
