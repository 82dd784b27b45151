#pragma once

// Moves finished files into a folder that may hold anything else.

#include <functional>

#include "pipeline/workspace/owned_files.h"

namespace bitwright {

/// Refuses if a model in safetensors would share `folder` with a file that its loaders would take
/// for part of it. `goes` tells the names that will be replaced or removed.
void check_company(const fs::path& folder, const std::function<bool(const std::string&)>& goes);

/// Refuses unless each file of `staged` can take its place in `out`, and have no such company once
/// the `stale` ones are gone.
void check_merge(const fs::path& staged, const fs::path& out, const FileSizes& stale);

/// Notes in `scratch` that the merge is decided. From then on, whoever has that folder finishes it.
void begin_merge(const fs::path& scratch, const FileSizes& stale);

/// Moves the files, each in one step, and removes the stale ones. False if no merge was begun.
bool finish_merge(const fs::path& scratch, const fs::path& staged, const fs::path& out);

}  // namespace bitwright
