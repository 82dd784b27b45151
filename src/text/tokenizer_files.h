#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer_spec.h"

namespace bitwright {

/// The tokenizer that AutoTokenizer makes of `folder`, from the first that is there of
/// tokenizer.json, tekken.json, tokenizer.model, and vocab.json with merges.txt.
TokenizerSpec read_tokenizer_files(const fs::path& folder, const TokenizerRule& rule);

}  // namespace bitwright
