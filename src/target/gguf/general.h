#pragma once

#include "target/gguf/header.h"
#include "target/target.h"

namespace bitwright::gguf {

/// The general.* keys that say whose the model is, and how its authors sample from it.
void add_general(Metadata& metadata, const Source& source, const TargetOptions& options);

}  // namespace bitwright::gguf
