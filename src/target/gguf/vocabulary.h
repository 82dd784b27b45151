#pragma once

#include <cstdint>

#include "base/progress.h"
#include "target/gguf/graph.h"
#include "target/gguf/header.h"
#include "text/tokenizer.h"

namespace bitwright::gguf {

/// Adds the tokenizer.* keys, with one token for each of the embedding's `rows`. Throws InputError
/// if llama.cpp cannot tokenize with this vocabulary, and warns where it would differ in a detail.
void add_vocabulary(Metadata& metadata, const Graph& graph, Vocabulary vocabulary,
                    std::int64_t rows, Progress& progress);

/// llama.cpp has no key for markers that swallow the space after them. It makes them all do so if
/// general.name holds "phi3" or "phi-3", and then fails without Phi-3's tokens. This is `name`,
/// with that word exactly where the vocabulary needs it.
std::string name_to_tokenize_by(std::string name, const Vocabulary& vocabulary);

}  // namespace bitwright::gguf
