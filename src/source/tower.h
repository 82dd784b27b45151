#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "source/source.h"

namespace bitwright {

/// `source` must have a wrapper.
TowerSizes read_tower_sizes(const Source& source);

/// Whether this is the weight of a linear layer that sees pictures and that runtimes can quantize.
bool is_projection(const TowerTensor& tensor);

/// Whether this belongs to a second tower, for sound.
bool is_for_audio(const TowerTensor& tensor);

}  // namespace bitwright
