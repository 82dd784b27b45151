#pragma once

#include <map>
#include <set>
#include <vector>

#include "base/context.h"
#include "base/progress.h"
#include "base/savepoints.h"
#include "base/windows.h"
#include "codec/codec.h"
#include "round/method.h"
#include "source/source.h"

namespace bitwright {

/// The codecs to score for each matrix.
using Menus = std::map<Role, std::vector<Codec>>;

/// The damage of each codec, in its menu's order. Infinite where the codec cannot hold the matrix.
using Damage = std::map<Role, std::vector<double>>;

/// Codecs are scored on the second half of `statistics`, and on all of `scoring`.
inline std::int64_t scored_tokens(const Windows& statistics, const Windows& scoring) {
  return statistics.count() / 2 * statistics.length + scoring.tokens();
}

/// Predicts the KL that each codec adds, and leaves what round_calibrated needs in `work`.
/// With empty `menus` it does only the latter. It goes on from a savepoint that was found.
Damage measure_fisher(const Context& context, const Source& source, const Menus& menus,
                      const Windows& statistics, const Windows& scoring, const Method& method,
                      const fs::path& work, Savepoints& savepoints, Progress& progress);

/// Those whose inputs, alone or in sums of 32, come near FP16's limit.
using LoudMatrices = std::set<Role>;

/// From one forward pass.
LoudMatrices find_loud_matrices(const Context& context, const Source& source,
                                const Windows& windows, Progress& progress);

/// Those that measuring met on its way, in its `work`.
LoudMatrices read_loud_matrices(const fs::path& work);
void write_loud_matrices(const fs::path& work, const LoudMatrices& loud);

/// Energies of a matrix's output over the calibration tokens. Sum them over a unit, then divide.
struct OutputError {
  double output = 0;
  std::vector<double> error;  ///< for each codec of the menu, with its rounding of the inputs
};

/// The relative-mse score, from one forward pass.
std::map<Role, OutputError> measure_output_error(const Context& context, const Source& source,
                                                 const Menus& menus, const Windows& windows,
                                                 Progress& progress);

}  // namespace bitwright
