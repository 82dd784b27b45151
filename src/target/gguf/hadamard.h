#pragma once

#include "codec/rotation.h"
#include "target/gguf/file.h"
#include "target/gguf/graph.h"
#include "target/target.h"

// The keys prism.hadamard.*, by which llama.cpp rotates the inputs of the weights that they list.
namespace bitwright::gguf {

/// With the largest block that divides nearly all rows. Refuses a graph that takes no rotation.
Rotation choose_rotation(const Graph& graph, const Source& source, const Places& places);

bool can_rotate(const Source& source, const Places& places, Role role, std::int64_t block);

/// Adds nothing unless some codec has a rotation.
void add_rotation(Metadata& metadata, const Target& target, const Weights& weights,
                  const Assignment& assignment);

/// By the name of each tensor that has one. Refuses keys that llama.cpp would.
std::map<std::string, std::shared_ptr<const Rotation>> read_rotations(const File& file);

}  // namespace bitwright::gguf
