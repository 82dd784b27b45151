#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer_spec.h"

namespace bitwright {

/// Sets the special ids and the chat templates of `vocabulary`, whose tokens must be complete, from
/// `spec` and the other configuration files in `folder`.
void read_tokenizer_settings(const fs::path& folder, const TokenizerSpec& spec,
                             Vocabulary& vocabulary);

}  // namespace bitwright
