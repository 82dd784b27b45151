#pragma once

#include <map>

#include "checkpoint/safetensors.h"
#include "family/blueprint.h"
#include "family/read_rows.h"
#include "family/source.h"

namespace bitwright {

/// A blueprint matched with the tensors of a checkpoint, which must outlive it.
struct Binding {
  Architecture architecture;  ///< with `tied`, `has_head` and `mtp_layers` as the tensors have them
  std::map<Role, SourceTensor> tensors;
  std::map<Role, Location> locations;
  int stored_mtp_layers = 0;
};

/// Throws one InputError that lists the tensors that are missing, misshapen or without a role.
Binding bind_tensors(const Blueprint& blueprint, const Checkpoint& checkpoint, const Config& config,
                     const Wrapper* wrapper, Shape fp8_block, SourceOptions options);

}  // namespace bitwright
