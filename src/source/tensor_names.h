#pragma once

// The parts of a tensor's name that say what held the model, and nothing of the tensor.

#include <string>
#include <string_view>

namespace bitwright {

/// Without what a Placement, or a tower's prefix, puts before it.
std::string_view base_name(std::string_view name);

/// Without what torch.compile, data parallelism and activation checkpointing add.
std::string without_training_wrappers(std::string_view name);

/// Without any occurrence of `part`.
std::string without_part(std::string_view name, std::string_view part);

}  // namespace bitwright
