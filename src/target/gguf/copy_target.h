#pragma once

#include "target/gguf/presets.h"
#include "target/gguf/source_file.h"

namespace bitwright::gguf {

/// A copy of `source` with other types for its matrices. `texts` replace or add keys; of the rest,
/// only those that describe the file's own parts, alignment and types change.
std::unique_ptr<Target> make_copy_target(const SourceFile& source, const TargetOptions& options,
                                         const std::map<std::string, std::string>& texts,
                                         PresetBytes preset_bytes);

}  // namespace bitwright::gguf
