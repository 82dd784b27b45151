#pragma once

#include "text/tokenizer_spec.h"

namespace bitwright {

/// Every token that transformers adds to `spec`, in its order and in the form of "added_tokens":
/// those of tokenizer.json, tokenizer_config.json and added_tokens.json, and those that are only
/// named as special. With `rebuilt`, a class builds the tokenizer anew, and so takes the list of
/// tokenizer_config.json in place of tokenizer.json's.
Json list_added_tokens(const fs::path& folder, const TokenizerSpec& spec, bool rebuilt);

}  // namespace bitwright
