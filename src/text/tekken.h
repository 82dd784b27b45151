#pragma once

#include "text/tokenizer_spec.h"

namespace bitwright {

/// Reads Mistral's tekken.json. It has no chat template, so one is supplied for its version.
TokenizerSpec read_tekken(const fs::path& path);

}  // namespace bitwright
