#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace bitwright {

/// The small files of a checkpoint. All are downloaded. All are handed on but a description, and an
/// adapter's settings, since the adapter is merged.
enum class SideFile : std::uint8_t { Description, Legal, Text, Processor, Adapter };

/// The folders that hold some of them.
inline constexpr std::array<std::string_view, 3> kSideFolders{"additional_chat_templates",
                                                              "tokenizer-compat", "1_Pooling"};

/// Absent for a name that is none of them.
std::optional<SideFile> side_file_kind(const std::string& name);

/// The folders of the modules that an embedder's modules.json lists after the model itself. Throws
/// InputError for a path that is not plainly within `folder`.
std::vector<std::string> module_folders(const fs::path& folder);

/// Of the paths of the files in a module's folder, those of its settings and its weights.
std::vector<std::string> module_files(const std::vector<std::string>& paths);

}  // namespace bitwright
