#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace bitwright {

/// The small files of a checkpoint. All are downloaded, and all but a description are handed on.
enum class SideFile : std::uint8_t { Description, Legal, Text, Processor };

/// The folders that hold some of them.
inline constexpr std::array<std::string_view, 2> kSideFolders{"additional_chat_templates",
                                                              "1_Pooling"};

/// Absent for a name that is none of them.
std::optional<SideFile> side_file_kind(const std::string& name);

}  // namespace bitwright
