#pragma once

#include <string_view>

#include "base/progress.h"
#include "target/gguf/graph.h"
#include "target/gguf/header.h"

namespace bitwright::gguf {

/// The keys that describe the model, apart from its tokenizer and its types.
Metadata model_metadata(const Graph& graph, const Source& source, std::string_view name,
                        Progress& progress);

}  // namespace bitwright::gguf
