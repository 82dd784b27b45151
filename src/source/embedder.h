#pragma once

// The steps that sentence-transformers takes after a model, which modules.json lists.

#include <string>
#include <vector>

#include "base/files.h"

namespace bitwright {

struct EmbedderModule {
  std::string kind;  ///< its class, without the package: "Pooling"
  fs::path path;     ///< of its files, within the model's folder; empty for that folder itself
};

/// Empty if `folder` has no modules.json. Refuses a path that leaves the folder.
std::vector<EmbedderModule> read_embedder_modules(const fs::path& folder);

}  // namespace bitwright
