#pragma once

#include <string_view>

#include "target/gguf/graph.h"
#include "target/gguf/header.h"
#include "target/target.h"

namespace bitwright::gguf {

/// The keys that describe the model, apart from its tokenizer and its types.
Metadata model_metadata(const Graph& graph, const Source& source, std::string_view name,
                        Progress& progress);

/// general.file_type, which is only a label: the llama.cpp preset that is nearest in bits a weight,
/// among those named after a type in use.
std::int64_t file_type(const Source& source, const Assignment& assignment);

}  // namespace bitwright::gguf
