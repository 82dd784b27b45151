#pragma once
#include "base/files.h"

namespace bitwright {

/// Copies the tokenizer, chat templates, generation and pooling settings and licence, unchanged.
void copy_side_files(const fs::path& from, const fs::path& to);

/// Copies the licence and the notices that go with it, unchanged.
void copy_legal_files(const fs::path& from, const fs::path& to);

/// Copies the settings that prepare pictures for a tower, unchanged.
void copy_processor_files(const fs::path& from, const fs::path& to);

}  // namespace bitwright
