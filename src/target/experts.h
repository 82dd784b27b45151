#pragma once

// What the runtimes have in common in how they read a mixture of experts.

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "family/architecture.h"

namespace bitwright {

/// How a family's published checkpoints name its mixture of experts.
struct ExpertNames {
  std::string_view model_type;
  std::string_view count_key;       ///< in config.json
  std::string_view block = "mlp.";  ///< before each name below
  std::string_view router = "gate";
  std::string_view gate = "gate_proj.weight";
  std::string_view up = "up_proj.weight";
  std::string_view down = "down_proj.weight";
  std::string_view mlx_stack = "switch_mlp";
  bool stacked = false;  ///< `gate` holds all the experts' gate and up rows, and `down` the rest
};

/// `model` must have experts.
const ExpertNames& expert_names(const Architecture& model);

/// The layers without experts that come before the first one with them.
int leading_dense_layers(const Architecture& model);

/// What a model with latent attention has that only transformers computes.
std::optional<std::string> beyond_deepseek(const Architecture& model);

/// Writes out the settings of the experts, for which each runtime has defaults of its own.
void describe_experts(const Architecture& model, nlohmann::json& config);

}  // namespace bitwright
