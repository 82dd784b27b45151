#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace bitwright {

/// The small files of a checkpoint. All are downloaded, and all but a description are handed on.
enum class SideFile : std::uint8_t { Description, Legal, Text, Processor };

/// Absent for a name that is none of them.
std::optional<SideFile> side_file_kind(const std::string& name);

}  // namespace bitwright
