#pragma once

#include <cstdint>
#include <span>

#include "checkpoint/safetensors.h"
#include "family/source.h"

namespace bitwright {

/// Fills `values` with whole rows of `tensor` from `first_row` on. Refuses a NaN or an infinity.
void read_rows(const Checkpoint& checkpoint, const SourceTensor& tensor, std::int64_t first_row,
               std::span<float> values);

}  // namespace bitwright
