#pragma once

#include <nlohmann/json_fwd.hpp>

#include "family/source.h"

namespace bitwright {

/// Copies the tokenizer, chat templates, generation and pooling settings and licence, unchanged.
void copy_side_files(const fs::path& from, const fs::path& to);

/// The source's config for weights stored in `type`, less what tells where it came from.
nlohmann::json portable_config(const Source& source, FloatType type);

}  // namespace bitwright
