#pragma once

// Of sources that are quantized already, those in FP8 or MXFP4 are decoded and the others refused.

#include <optional>
#include <span>

#include "checkpoint/safetensors.h"
#include "source/config.h"
#include "source/weights.h"

namespace bitwright {

/// The size of an FP8 block, if the config gives one.
std::optional<Shape> read_fp8_block(const Config& config);

/// Refuses, by its method's name, a source that is quantized, unless to those. A config that says
/// so of plain floats is stale, and gets a warning.
void check_source_quantization(std::span<const Config> configs, const Checkpoint& checkpoint);

/// The multipliers of an FP8 tensor, under either of their names; null if there are none.
const StoredTensor* find_scales(const Checkpoint& checkpoint, const StoredTensor& weights);

/// The part of a stored matrix that one scale covers: all of it, a row, a column or `block`.
/// Nothing if the shape of `scales` fits none of them. With `transposed`, outputs are columns.
std::optional<Shape> scaled_block(const StoredTensor& weights, const StoredTensor& scales,
                                  bool transposed, Shape block);

}  // namespace bitwright
