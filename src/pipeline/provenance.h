#pragma once

#include "pipeline/request.h"

namespace bitwright {

/// The model's name without its path, owner or revision.
std::string model_name(const std::string& model);

/// The same, in characters that are safe in a file's name and in a URL.
std::string file_stem(const std::string& model);

/// Where the model in `folder` came from, its licence, and the command that repeats this run.
Origin origin_of(const QuantizeOptions& options, const fs::path& folder, Progress& progress);

}  // namespace bitwright
