#pragma once

#include <functional>
#include <string_view>

#include "base/files.h"
#include "base/progress.h"

namespace bitwright {

/// The folder that holds a model. An existing folder is returned as it is. A Hub name,
/// OWNER/NAME[@REVISION], is downloaded into the cache that huggingface_hub uses, unless it is
/// there already; only the files that quantizing needs are fetched, several at once. While the Hub
/// fails or refuses, a whole copy in the cache is used, with a note. For OWNER/NAME/PATH.gguf it is
/// the folder in which that path leads to the file.
///
/// Honours huggingface_hub's variables for the cache, the endpoint, the token and working offline.
/// A model that does not exist, is not open to the user or does not fit the disk is an InputError;
/// a network that keeps failing is not.
///
/// `before_weights` sees the folder once its small files are there, and may throw to spare the
/// download of a model that cannot be used. It does not see a repository that holds only an
/// adapter.
fs::path resolve_model(std::string_view folder_or_name, Progress& progress,
                       const std::function<void(const fs::path&)>& before_weights = {});

/// A folder that looks like the model's, for reading headers alone.
struct Outline {
  fs::path folder;
  std::int64_t download_bytes = 0;  ///< that resolve_model would still fetch
};

/// As resolve_model, but of weights that are not in the cache only the headers are fetched. They go
/// in sparse files in the empty folder `scratch`.
Outline outline_model(std::string_view folder_or_name, const fs::path& scratch, Progress& progress,
                      const std::function<void(const fs::path&)>& before_weights = {});

}  // namespace bitwright
