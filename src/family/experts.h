#pragma once

// The parts that families with experts are put together from.

#include "family/decoder.h"

namespace bitwright {

inline constexpr int kMaxExperts = 1 << 14;

/// Experts in a module list, each with the projections of a dense MLP.
inline constexpr ExpertLayout kListedExperts{.router = "mlp.gate.weight",
                                             .gate = "mlp.experts.{}.gate_proj.weight",
                                             .up = "mlp.experts.{}.up_proj.weight",
                                             .down = "mlp.experts.{}.down_proj.weight"};

/// Experts as transformers holds them in memory.
inline constexpr ExpertLayout kStackedExperts{.router = "mlp.gate.weight",
                                              .gate = "mlp.experts.gate_up_proj",
                                              .down = "mlp.experts.down_proj"};

/// What a family's config class in transformers assumes for an absent key.
struct ExpertDefaults {
  std::int64_t count = 8;
  std::int64_t used = 2;
};

/// Softmax routing over experts of this width, in every layer.
Experts read_experts(const Config& config, int layers, std::int64_t width,
                     ExpertDefaults defaults = {});

/// The norm before a layer's MLP; and the dense MLP or the shared expert, where it has one.
Modules sparse_mlp_modules(const Architecture& model, int layer);

}  // namespace bitwright
