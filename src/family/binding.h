#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/safetensors.h"
#include "family/blueprint.h"
#include "family/source.h"

namespace bitwright {

/// A blueprint matched with the tensors of a checkpoint.
struct Binding {
  Architecture architecture;  ///< with `tied` and `has_head` as the tensors have them
  std::map<Role, SourceTensor> tensors;
};

/// Throws one InputError that lists the tensors that are missing, misshapen or without a role.
Binding bind_tensors(const Blueprint& blueprint, const Checkpoint& checkpoint,
                     const Config& config);

}  // namespace bitwright
