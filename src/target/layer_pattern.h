#pragma once

#include <optional>

#include "family/architecture.h"

namespace bitwright {

/// The n for which every n-th layer attends in full, and no other does. Nothing if there is none.
inline std::optional<int> full_attention_period(const Architecture& model) {
  const auto is_full = [&](int layer) {
    return model.windows[layer] == 0 && !model.delta.replaces_attention(layer);
  };
  int period = 1;
  while (period <= model.layers && !is_full(period - 1)) ++period;
  for (int layer = 0; layer < model.layers; ++layer) {
    if (is_full(layer) != ((layer + 1) % period == 0)) return std::nullopt;
  }
  return period;
}

}  // namespace bitwright
