#pragma once

#include <cstdint>

#include "base/progress.h"
#include "target/gguf/header.h"
#include "text/tokenizer.h"

namespace bitwright::gguf {

/// Adds the ids of BOS, padding and every token that ends generation, of those below `rows`.
void add_special_ids(Metadata& metadata, const Vocabulary& vocabulary, std::int64_t rows,
                     Progress& progress);

}  // namespace bitwright::gguf
