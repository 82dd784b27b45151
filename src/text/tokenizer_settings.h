#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/files.h"
#include "text/tokenizer.h"

namespace bitwright {

/// A JSON file that a checkpoint may lack; if it does, an empty object.
nlohmann::json read_optional_json(const fs::path& path);

/// Sets the special ids and the chat templates of `vocabulary`, whose tokens must be complete, from
/// the configuration files in `folder` and the "post_processor" of tokenizer.json.
void read_tokenizer_settings(const fs::path& folder, const nlohmann::json& post_processor,
                             Vocabulary& vocabulary);

}  // namespace bitwright
