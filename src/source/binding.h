#pragma once

#include <map>

#include "checkpoint/safetensors.h"
#include "source/blueprint.h"
#include "source/read_rows.h"
#include "source/source.h"

namespace bitwright {

struct Adapter;

/// What a model's folder holds.
struct Stored {
  const Checkpoint& checkpoint;
  const Config& config;  ///< the decoder's
  const Config& whole_config;
  const Wrapper* wrapper = nullptr;
  const Adapter* adapter = nullptr;
  Shape fp8_block;
  std::string_view family;
};

/// The first of `architectures`; empty if there is none.
std::string model_class(const Config& config);

/// A blueprint matched with the tensors of a checkpoint, which must outlive it.
struct Binding {
  Architecture architecture;  ///< with `tied`, `has_head` and `mtp_layers` as the tensors have them
  std::map<Role, SourceTensor> tensors;
  std::map<Role, Location> locations;
  std::vector<TowerTensor> tower;
  int stored_mtp_layers = 0;
};

/// Throws one InputError that lists the tensors that are missing, misshapen or without a role.
Binding bind_tensors(const Blueprint& blueprint, const Stored& stored, SourceOptions options);

}  // namespace bitwright
