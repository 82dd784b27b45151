#pragma once

#include <memory>

#include "target/stored_model.h"
#include "target/target.h"

namespace bitwright {

/// GGUF as llama.cpp loads it. Refuses a source that llama.cpp would run or tokenize wrongly.
std::unique_ptr<Target> make_gguf_target(const Source& source, const TargetOptions& options,
                                         Progress& progress);

/// `file` is a GGUF file by any tool, or any part of a split one (NAME-00001-of-00003.gguf).
std::unique_ptr<StoredModel> open_gguf_model(const fs::path& file, const Source& source);

/// Describes the same kinds of file, also those whose types we cannot decode.
ModelSummary summarize_gguf(const fs::path& file);

}  // namespace bitwright
