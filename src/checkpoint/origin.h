#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/progress.h"

namespace bitwright {

/// Where a folder in the Hub's cache came from.
struct Snapshot {
  std::string repository;  ///< OWNER/NAME
  std::string commit;
};

/// Absent for any other folder.
std::optional<Snapshot> snapshot_at(const fs::path& folder);

/// What a quantized model inherits from the front matter of the source's README.md: its
/// licences, languages, pipeline tag, other tags, and base models that are on the Hub.
using CardFields = std::map<std::string, std::vector<std::string>>;

inline constexpr std::size_t kMaxFrontMatterBytes = 1 << 20;

/// Empty if there is no front matter. One that cannot be read draws a warning.
CardFields read_card_fields(const fs::path& folder, Progress& progress);

}  // namespace bitwright
