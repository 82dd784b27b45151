#pragma once

// Which files of an OUT are bitwright's own. The record or index at its top lists them.

#include <map>
#include <string>

#include "base/files.h"

namespace bitwright {

/// Sizes, by path within a folder.
using FileSizes = std::map<std::string, std::uintmax_t>;

/// Every file in and under `folder`.
FileSizes files_under(const fs::path& folder);

/// Those that the record at `record` lists, and that are still as they were written. None if there
/// is no such record, or it cannot be read.
FileSizes owned_files(const fs::path& record, const fs::path& folder);

/// Whether `name` is such a file within `folder`. One that is reached through a link never is.
bool is_as_written(const fs::path& folder, const std::string& name, std::uintmax_t size);

/// Adds the list to a record or an index.
void list_files_in(const fs::path& record, const FileSizes& files);

}  // namespace bitwright
