#pragma once

#include <string_view>

#include "source/source.h"
#include "source/tensor_names.h"
#include "target/places.h"

namespace bitwright {

/// "MODULE.gate_proj.weight" and so on, for a tensor of an MLP.
std::string projection_name(std::string_view module, Role role);

/// The tensors as mlx-lm names and stacks them. It has no place for multi-token-prediction layers.
Places mlx_places(const Source& source);
Places mlx_places(const Source& source, const Placement& placement);

/// The one that compressed-tensors has the experts in.
ExpertLayout written_layout(const Source& source);

/// The tensors as the family's published checkpoints name and fuse them: those of the vision model
/// if the tower is kept, and otherwise those of its text-only form.
Places source_places(const Source& source, const ExpertLayout& layout);

/// Whether written_layout holds each projection of a layer's experts in one tensor.
bool has_stacked_experts(const Source& source);

/// Whether `name` lies in multi-token-prediction layers that are kept outside the decoder.
bool is_under_mtp_root(std::string_view name, const Source& source);

/// Whether `name` is `prefix`, the number of a multi-token-prediction layer that the source's
/// checkpoint holds, a dot, and anything.
bool is_in_mtp_layer(std::string_view name, std::string_view prefix, const Source& source);

/// Whether `name` starts as `pattern` does, given a layer that shares another's cache and then 'k'
/// or 'v'. Published models hold those projections, and nothing reads them.
bool is_unused_by_sharing(std::string_view name, std::string_view pattern,
                          const Architecture& model);

}  // namespace bitwright
