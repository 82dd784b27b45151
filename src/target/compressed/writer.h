#pragma once

#include <memory>

#include "target/folder_target.h"

namespace bitwright {

/// With `fp8_cache`, the target's layouts must include each layer's cache scales.
std::unique_ptr<Writer> make_compressed_writer(const FolderTarget& target, const fs::path& folder,
                                               const Assignment& assignment, bool fp8_cache);

}  // namespace bitwright
