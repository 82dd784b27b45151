#pragma once

// Scores that change one thing at a time and run the model again.

#include <optional>
#include <vector>

#include "base/context.h"
#include "base/progress.h"
#include "base/windows.h"
#include "codec/codec.h"
#include "round/method.h"
#include "source/source.h"

namespace bitwright {

/// Matrices that are rounded together, and the codecs to try.
struct Trial {
  std::vector<Role> roles;
  std::vector<Codec> menu;
  std::optional<std::size_t> widest;  ///< in `menu`; absent if the unit can stay as in the source
};

struct MeasuredCost {
  double kl = 0;                ///< infinite where the codec cannot hold the matrices
  std::optional<double> error;  ///< the standard error, of a mean
};

/// For each trial, a cost for each codec of its menu.
using MeasuredCosts = std::vector<std::vector<MeasuredCost>>;

/// The model's KL with each unit rounded alone. Scratch files go in the empty `folder`.
MeasuredCosts measure_kl(const Context& context, const Source& source,
                         const std::vector<Trial>& trials, const Windows& windows,
                         const Method& method, const fs::path& folder, Progress& progress);

/// From the widest codecs, lowers the units to each other codec in `method.orders` random orders,
/// and credits each with the change in KL. The KL of the start is shared out by size.
MeasuredCosts measure_shapley(const Context& context, const Source& source,
                              const std::vector<Trial>& trials, const Windows& windows,
                              const Method& method, const fs::path& folder, Progress& progress);

/// For each of `layers`, the KL that each of `codecs` adds to `weights` by rounding that layer's
/// cache.
std::vector<std::vector<double>> measure_cache(
    const Context& context, const Architecture& architecture, const Weights& weights,
    const std::vector<int>& layers, const std::vector<Codec>& codecs, const Windows& windows,
    const fs::path& folder, Progress& progress);

}  // namespace bitwright
