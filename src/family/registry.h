#pragma once

// The one place that tells families apart.

#include "base/files.h"
#include "source/family.h"
#include "text/tokenizer.h"

namespace bitwright {

std::span<const Family* const> families();

/// For Source. Refuses an unknown model_type, and lists those supported.
Identity identify(const Config& whole);

/// The tokenizer of a folder that need not hold weights, or even a config.
Tokenizer open_tokenizer(const fs::path& folder);

}  // namespace bitwright
