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

}  // namespace bitwright::gguf
