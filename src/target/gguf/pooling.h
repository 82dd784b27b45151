#pragma once

#include "target/gguf/graph.h"
#include "target/gguf/header.h"

namespace bitwright::gguf {

/// Adds the keys by which llama.cpp makes one vector, or one set of scores, of a text. Refuses an
/// embedder with a step that llama.cpp does not take.
void add_pooling(Metadata& metadata, const Graph& graph, const Source& source, Progress& progress);

}  // namespace bitwright::gguf
