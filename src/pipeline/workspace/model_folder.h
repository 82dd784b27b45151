#pragma once

// From MODEL as it was typed to one folder that holds all of it.

#include <functional>

#include "checkpoint/origin.h"

namespace bitwright {

struct ModelFolder {
  fs::path path;  ///< empty for a GGUF file that is not from the Hub, since its neighbours may be
                  ///< anything
  std::optional<Snapshot> snapshot;  ///< of MODEL, if it is from the Hub
  std::int64_t download_bytes = 0;   ///< of the weights whose headers stand in for them
  fs::path gguf;                     ///< the file, if MODEL is one
};

/// Whether MODEL is a GGUF file, here or on the Hub.
bool names_gguf_model(const std::string& model);

/// MODEL, with a page of the Hub turned into the name of its repository.
std::string without_url(const std::string& model);

/// The model with headers alone for the weights that are not in the cache. An adapter comes with
/// its base model, and a `chat_template` takes the place of the model's; the folder is then one of
/// links, in `scratch`.
ModelFolder outline_folder(const std::string& model, const std::string& chat_template,
                           const fs::path& scratch, Progress& progress);

/// The same with every weight. Before any is downloaded, `check` sees the outline and may refuse
/// it.
ModelFolder fetch_folder(const std::string& model, const std::string& chat_template,
                         const fs::path& scratch, Progress& progress,
                         const std::function<void(const ModelFolder&)>& check);

}  // namespace bitwright
