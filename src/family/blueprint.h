#pragma once

#include <string>
#include <vector>

#include "family/architecture.h"
#include "family/config.h"
#include "family/weights.h"

namespace bitwright {

/// A tensor that a checkpoint must hold.
struct TensorSpec {
  std::string name;         ///< within the decoder: "layers.0.mlp.up_proj.weight"
  std::vector<Role> roles;  ///< of its blocks of rows, in order; one unless it is fused
};

/// All that a family makes of a config. The embedding and the head are left out of `tensors`,
/// because what is stored decides whether they are tied.
struct Blueprint {
  Architecture architecture;
  std::vector<TensorSpec> tensors;
};

/// Asks the family that `model_type` names. Refuses an unknown one, and lists those supported.
Blueprint read_blueprint(const Config& config);

Shape shape_of(Role role, const Architecture& architecture);

}  // namespace bitwright
