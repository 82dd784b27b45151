#pragma once

#include <cstdint>

#include "base/files.h"

namespace bitwright {

/// Hands freed memory back to the kernel, between stages whose temporaries differ in size.
void release_freed_memory();

/// What this process could take without swapping, within its control groups' limits.
/// `root` stands for "/".
std::int64_t available_memory(const fs::path& root = "/");

}  // namespace bitwright
