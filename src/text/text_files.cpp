#include "text/text_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/letters.h"

namespace bitwright {
namespace {

using Paths = std::set<fs::path>;

constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kCodecs{
    {{".gz", "gzip"}, {".gzip", "gzip"}, {".zst", "zstd"}, {".bz2", "bz2"}}};

constexpr std::array<std::pair<std::string_view, TextLayout>, 11> kLayouts{{
    {".txt", TextLayout::Plain},
    {".text", TextLayout::Plain},
    {".md", TextLayout::Plain},
    {".raw", TextLayout::Plain},
    {".json", TextLayout::Json},
    {".jsonl", TextLayout::JsonLines},
    {".ndjson", TextLayout::JsonLines},
    {".csv", TextLayout::Csv},
    {".tsv", TextLayout::Csv},
    {".parquet", TextLayout::Parquet},
    {".pq", TextLayout::Parquet},
}};

constexpr std::array<std::string_view, 7> kNotData{
    "readme.md",          "license.md",        "license.txt", "dataset_info.json",
    "dataset_infos.json", "dataset_dict.json", "state.json"};

// As in a shell, only a pattern that starts with a dot matches a hidden name.
Paths entries_like(const fs::path& folder, const fs::path& pattern) {
  Paths found;
  const fs::path listed = folder.empty() ? "." : folder;
  std::error_code error;
  if (!fs::is_directory(listed, error)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(listed, error)) {
    const fs::path name = entry.path().filename();
    if (fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0) found.insert(folder / name);
  }
  if (error) refuse("cannot read the folder {}: {}", listed.string(), error.message());
  return found;
}

// `folder` and those below it. Links are not followed, since they may form a loop.
Paths folders_from(const fs::path& folder) {
  Paths found{folder};
  for (const fs::path& path : entries_like(folder, "*")) {
    if (fs::is_directory(fs::symlink_status(path))) found.merge(folders_from(path));
  }
  return found;
}

Paths matches_of(const fs::path& pattern) {
  Paths found{fs::path()};
  for (const fs::path& part : pattern) {
    Paths next;
    for (const fs::path& path : found) {
      std::error_code ignored;
      if (fs::exists(path / part, ignored)) {
        next.insert(path / part);
      } else {
        next.merge(part == "**" ? folders_from(path) : entries_like(path, part));
      }
    }
    found = std::move(next);
  }
  return found;
}

Paths files_in(const fs::path& top) {
  Paths found;
  for (const fs::path& folder : folders_from(top)) {
    for (const fs::path& path : entries_like(folder, "*")) {
      const bool is_data = std::ranges::count(kNotData, lowercase(path.filename().string())) == 0;
      if (is_data && text_format(path).layout && !fs::is_directory(path)) found.insert(path);
    }
  }
  return found;
}

Paths expand(const fs::path& given) {
  const Paths matches = given.empty() ? Paths() : matches_of(given);
  if (matches.empty()) refuse("cannot read {}: no file or folder has such a name", given.string());
  Paths found;
  for (const fs::path& path : matches) {
    found.merge(fs::is_directory(path) ? files_in(path) : Paths{path});
  }
  if (found.empty()) {
    refuse(
        "{} holds no .txt, .md, .json, .jsonl, .csv, .tsv or .parquet file; name other text by a "
        "pattern, such as '*.py'",
        given.string());
  }
  return found;
}

}  // namespace

TextFormat text_format(const fs::path& file) {
  fs::path name = lowercase(file.filename().string());
  TextFormat format;
  for (const auto& [extension, codec] : kCodecs) {
    if (name.extension() == extension) format.codec = codec;
  }
  if (!format.codec.empty()) name.replace_extension();
  for (const auto& [extension, layout] : kLayouts) {
    if (name.extension() == extension) format.layout = layout;
  }
  return format;
}

std::vector<fs::path> text_files(const std::vector<fs::path>& given) {
  std::vector<fs::path> files;
  Paths seen;
  for (const fs::path& name : given) {
    for (const fs::path& path : expand(name)) {
      if (!fs::is_regular_file(path)) {
        refuse("cannot read {}: it is not a regular file; save the text in one", path.string());
      }
      if (seen.insert(path.lexically_normal()).second) files.push_back(path);
    }
  }
  return files;
}

}  // namespace bitwright
