#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/context.h"
#include "base/progress.h"
#include "base/savepoints.h"
#include "base/windows.h"
#include "codec/quantized.h"
#include "round/method.h"
#include "source/source.h"

namespace bitwright {

/// Where rounded tensors go. The members mean what those of a target's Writer mean.
class TensorSink {
 public:
  virtual ~TensorSink() = default;

  [[nodiscard]] virtual FloatType float_type(Role role) const = 0;
  [[nodiscard]] virtual float stored_centre(Role role) const = 0;
  virtual void write_rows(Role role, std::int64_t first_row, const Quantized& rows) = 0;
  virtual void write_floats(Role role, std::span<const float> values) = 0;
  virtual void write_input_range(Role role, float largest) = 0;
  virtual void write_cache_range(int layer, float largest_key, float largest_value) = 0;
};

/// The codecs to round to.
struct RoundingPlan {
  std::map<Role, Codec> codecs;
  std::vector<std::vector<Role>> units;  ///< matrices that share a global scale, if they have one

  /// For rounding without text: the weight of each column's error, in one or more equal slices of
  /// a matrix's rows.
  std::map<Role, std::vector<float>> importances;
};

/// Sums over one matrix's weights w and their decoded values q, in the source's basis.
struct WeightError {
  double source = 0;   ///< sum of w^2
  double decoded = 0;  ///< sum of q^2
  double error = 0;    ///< sum of (w - q)^2
};

using WeightErrors = std::map<Role, WeightError>;

/// Summed squares over a sample of the tokens of each expert in a layer.
struct ExpertErrors {
  double output = 0;   ///< of the outputs of the weights that rounding aimed at
  double shipped = 0;  ///< of the error in those outputs, as written
  double plain = 0;    ///< the same with nearest rounding to the same type
};

struct ExpertText {
  ExpertErrors gate_up;
  ExpertErrors down;
};

struct ExpertLayerReport {
  std::vector<std::int64_t> tokens;  ///< calibration tokens routed to each expert
  ExpertText calibration;
  ExpertText held_out;
};

struct RoundingReport {
  WeightErrors weights;
  std::map<int, ExpertLayerReport> experts;  ///< by layer
};

/// Sends every tensor to `sink` with no model pass. `rounding` is Nearest or Search. From a
/// savepoint that was found, this and round_calibrated send only what had not been sent by then.
WeightErrors round_data_free(const Context& context, const NamedWeights& source,
                             const RoundingPlan& plan, Rounding rounding, TensorSink& sink,
                             Savepoints& savepoints, Progress& progress);

/// One of the sizes that a walk carries.
struct SizeToRound {
  const RoundingPlan& plan;
  TensorSink& sink;
  Progress& warnings;
};

/// Sends every tensor and range of each size to its sink, for any method.rounding. A size comes out
/// the same whichever others go with it. `work` is the folder that measure_fisher filled from the
/// same `statistics` and `method`. `held_out` serves only the report on experts.
std::vector<RoundingReport> round_calibrated(const Context& context, const Source& source,
                                             std::span<const SizeToRound> sizes,
                                             const Windows& statistics, const Windows& held_out,
                                             const Method& method, const fs::path& work,
                                             Savepoints& savepoints, Progress& progress);

/// How many of a layer's routed experts are rounded together, if each has so many weights.
std::int64_t experts_at_once(const Context& context, const Architecture& architecture,
                             std::int64_t weights);

}  // namespace bitwright
