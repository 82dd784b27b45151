#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "base/progress.h"
#include "base/random.h"
#include "codec/encode.h"
#include "codec/mlx_affine.h"
#include "model/machine.h"
#include "pipeline/forecast/forecast.h"
#include "round/row_counts.h"

namespace bitwright {
namespace {

// Whole passes reach about this share of a lone product's rate.
constexpr double kEfficiency = 0.75;
constexpr double kFrugalSlowdown = 1.5;  // since each batch's pages are faulted in anew

double searched_weights_a_second() {
  constexpr std::int64_t kCols = 256;
  std::vector<float> weights(kCols * 128 * thread_count());
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] = static_cast<float>(keyed_uniform({i}) - 0.5);
  const Codec codec = mlx_affine_codec(4, 64, FloatType::BF16);
  return static_cast<double>(weights.size()) /
         best_seconds([&] { encode(codec, weights, kCols, {.search = true}); });
}

void add_statistics(const BranchSize& branch, const StageSize& stage, const Workload& load,
                    Work& work) {
  const double tokens = branch.copies * branch.share * static_cast<double>(load.statistics);
  const double square = stage.cols * stage.cols;
  const auto block = static_cast<double>(row_block(load.method, branch.routed));
  const double sweeps = load.method.refit ? 3 : 1;
  const auto errors = static_cast<double>(probed_rows(load.method, branch.routed) * load.menu);
  const double tried = errors * stage.rows / stage.most_rows;
  if (load.measures) {
    work.measure.rough +=
        tokens * (square / 2 + stage.rows * (block + errors) + tried * stage.cols);
    work.measure.fine += branch.copies * square * stage.cols / 3;
    work.measure.float32 += branch.copies * square * tried * sweeps;
    work.searched += branch.copies * tried * stage.cols;
  }
  if (!load.calibrates) return;
  const bool writes = &stage == &branch.stages.back();
  const double inner = branch.routed && !writes ? 0 : stage.cols;
  const double crossed = writes && !branch.routed ? stage.rows : inner;
  const double copies = load.roundings * branch.copies;
  work.round.rough += load.roundings * tokens * (square + 2 * crossed * stage.cols);
  work.round.fine += copies * square * (stage.cols / 3 + 2 * crossed);
  work.round.float32 += copies * stage.weights() * (sweeps * stage.cols + block);
}

}  // namespace

Work count_work(const Source& source, const Workload& load) {
  const Architecture& model = source.architecture();
  const auto table = static_cast<double>(model.vocabulary * model.hidden);
  const auto parameters = static_cast<double>(source.parameters());
  const auto statistics = static_cast<double>(load.statistics);
  Work work{.runs_model = load.statistics + load.check + load.replay > 0};
  double forward = 0;  // for one token, as are the next three
  double attention = 0;
  double writers = 0;
  double followed = 0;  // of the source while rounding, where its outputs are not kept
  for (const BranchSize& branch : branch_sizes(source)) {
    const double used = 2 * branch.copies * branch.share;
    forward += used * branch.weights();
    if (!branch.routed) writers += used * branch.stages.back().weights();
    if (!load.method.keeps_outputs() || branch.routed || model.sums_apart(model.stack[0].front()))
      followed += used * branch.weights();
    if (branch.work.heads > 0)
      attention += 3 * branch.stages.back().cols * static_cast<double>(load.window);
    for (const StageSize& stage : branch.stages) add_statistics(branch, stage, load, work);
  }
  const double measured = statistics + static_cast<double>(load.scoring);
  work.run.fast += measured * (forward + attention);
  if (load.measures) {
    work.measure.rough += measured * (2 * forward - writers + 2 * table);
    work.measure.fast += measured * 3.5 * attention;
  }
  const double walks =
      std::ceil(std::max(load.roundings, 1) / static_cast<double>(load.models_at_once));
  if (load.calibrates) {
    work.round.fast +=
        statistics * (load.roundings * (forward + attention + writers) + walks * followed);
    work.round.float32 += load.roundings * (model.tied ? 1 : 2) * table *
                          static_cast<double>(model.hidden) * (load.method.refit ? 3 : 1);
  }
  const double checks = walks + std::max(load.roundings, load.models_at_once);
  (model.experts.count > 0 ? work.check.float32 : work.check.fine) +=
      checks * static_cast<double>(load.check) * (forward + 2 * table);
  work.check.float32 += checks * static_cast<double>(load.check) * attention;
  work.measure.float32 +=
      static_cast<double>(load.replays * load.replay) * ((forward + attention) / 2 + 2 * table);
  if (load.method.rounding != Rounding::Nearest) work.searched += load.roundings * parameters;
  double walked = parameters;  // a pass looks up only its own rows of an n-gram table
  for (const auto& [role, tensor] : source.tensors()) {
    if (role.kind == Kind::NgramTable) walked -= static_cast<double>(tensor.shape.size());
  }
  work.read = parameters * load.roundings +
              walked * ((load.measures ? 2 : 0) + (load.check > 0 ? checks : 0) +
                        static_cast<double>(load.replays) / 2);
  return work;
}

void forecast_time(const Work& work, bool frugal, Forecast& forecast) {
  constexpr double kReadsInASearch = 2;  // reading a weight, and writing or converting it
  forecast.seconds = (work.searched + work.read / kReadsInASearch) / searched_weights_a_second();
  if (!work.runs_model) return;
  const ProductRates rates = measure_product_rates();
  for (const auto& [phase, count] : {std::pair{"run", work.run},
                                     {"measure", work.measure},
                                     {"round", work.round},
                                     {"check", work.check}}) {
    const double seconds = count.fast / rates.fast + count.rough / rates.rough +
                           count.fine / rates.fine + count.float32 / rates.float32;
    forecast.product_seconds[phase] = seconds;
    forecast.seconds += seconds / kEfficiency;
  }
  if (frugal) forecast.seconds *= kFrugalSlowdown;
}

}  // namespace bitwright
