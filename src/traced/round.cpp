// One walk rounds every size. The source's windows take the first lanes, and each size has as many
// after them, which follow the source's routing.
#include <deque>

#include "base/memory.h"
#include "round/matrix_rounder.h"
#include "traced/statistics.h"

namespace bitwright {
namespace {

using llama::Use;

constexpr const char* kLanesFile = "lanes";

struct Size {
  const RoundingPlan& plan;
  MatrixRounder rounder;
  Progress& warnings;
  std::int64_t shift = 0;  // from a source's lane to its own
};

// The statistics of all of a stage's tokens, for its experts to lean on.
struct Pooled {
  Tensor hessian;
  Correction correction;
};

class StageRounder {
 public:
  StageRounder(const Lanes& lanes, const Method& method, const WorkFolder& work, std::size_t index,
               std::int64_t windows)
      : lanes_(lanes),
        method_(method),
        work_(work),
        index_(index),
        stage_(lanes.schedule().stages[index]),
        rows_(lanes.rows_of(stage_, 0, windows)) {
    for (const Use& use : stage_.uses)
      (use.is_only && !stage_.looks_up ? own_ : shared_).push_back(use);
    if (!is_head()) lanes.apply_source(stage_, 0, windows);
    if (own_.empty()) return;
    for (const std::vector<Row>& rows : rows_) weights_.push_back(row_weights(lanes, stage_, rows));
  }

  void round(Size& size) const {
    for (const Use& use : shared_) round_shared(use, size);
    if (own_.empty()) return;
    if (stage_.choices) warn_of_cold_experts(size);
    const Pooled pooled = pools(lanes_, stage_) ? pool(size) : Pooled();
    for (std::int64_t slice = 0; slice < stage_.slices; ++slice) round_slice(slice, pooled, size);
  }

 private:
  // Nothing reads its outputs.
  [[nodiscard]] bool is_head() const { return index_ + 1 == lanes_.schedule().stages.size(); }

  [[nodiscard]] StageSums sums_of(Rows rows, const Tensor& weights, const Size& size,
                                  bool corrects) const {
    StageSums sums(lanes_.context(), lanes_.schedule().nodes[stage_.input].sizes[0], corrects);
    const bool drifts = corrects && stage_.uses.size() == 1 && own_.front().stream;
    if (drifts)
      lanes_.for_each_slabs(own_, 0,
                            [&](auto slabs) { lanes_.apply(stage_, slabs, rows, size.shift); });
    lanes_.for_each_batch(rows, [&](Rows batch, std::int64_t first) {
      const Tensor own = weights.narrow(0, first, std::ssize(batch));
      const Tensor z = lanes_.inputs(stage_, batch, size.shift).to(lanes_.type());
      if (!drifts)
        return sums.add(corrects ? lanes_.inputs(stage_, batch).to(lanes_.type()) : z, z, own);
      const auto lack = [&](std::int32_t node) {
        return lanes_.outputs(node, batch).sub_(lanes_.outputs(node, batch, size.shift));
      };
      const Use& use = own_.front();
      sums.add_for_writer(
          lack(use.output).add_(lack(*use.stream), 1 / use.factor).to(lanes_.type()), z, own);
    });
    return sums;
  }

  void warn_of_cold_experts(const Size& size) const {
    constexpr std::size_t kColdTokens = 512;
    const auto is_cold = [](const std::vector<Row>& rows) { return rows.size() < kColdTokens; };
    if (10 * std::ranges::count_if(rows_, is_cold) <= stage_.slices) return;
    size.warnings.warn(fmt::format(
        "in some layers, over a tenth of the experts saw under {} calibration tokens, and lean on "
        "pooled statistics; more --tokens would help",
        kColdTokens));
  }

  [[nodiscard]] Pooled pool(const Size& size) const {
    const std::vector<Row> rows = pooled_rows(lanes_, stage_, rows_);
    const Tensor weights = row_weights(lanes_, stage_, rows);
    StageSums sums = sums_of(rows, weights, size, method_.upstream);
    Pooled pooled{sums.hessian()};
    sums.factor(effective_tokens({}, weights));
    pooled.correction = sums.correction();
    return pooled;
  }

  void round_slice(std::int64_t slice, const Pooled& pooled, Size& size) const {
    const bool leans = pooled.hessian.defined();
    StageSums sums = sums_of(rows_[slice], weights_[slice], size, method_.upstream && !leans);
    sums.factor(effective_tokens({}, weights_[slice]), pooled.hessian);
    for (const Use& use : own_) size.rounder.note_inputs(use.role, sums);
    lanes_.for_each_slabs(own_, slice, [&](std::span<const Slab> slabs) {
      std::vector<Slab> rounded;
      for (const auto& [use, first, weights] : slabs) {
        Correction correction = leans ? pooled.correction : sums.correction();
        if (correction.of_outputs && correction.matrix.defined())
          correction.matrix = correction.matrix.narrow(0, first, weights.size(0));
        const AimedRows aimed{
            use->role, weights, correction.apply(weights), {}, use->first_of(slice) + first};
        const Codec& codec = size.plan.codecs.at(use->role);
        rounded.push_back(
            {use, first,
             size.rounder.write_rows(aimed, sums.input_factor().options(method_, {&codec, 1}))});
      }
      if (!is_head()) lanes_.apply(stage_, rounded, rows_[slice], size.shift);
    });
  }

  [[nodiscard]] bool is_first_use(const Use& use) const {
    for (const llama::Stage& stage : lanes_.schedule().stages) {
      const auto found = std::ranges::find(stage.uses, use.role, &Use::role);
      if (found != stage.uses.end()) return found->output == use.output;
    }
    return false;
  }

  // The whole matrix is rounded alike for each use, under the H that measuring kept, and is written
  // for the first.
  void round_shared(const Use& use, Size& size) const {
    const bool writes = is_first_use(use);
    if (!writes && is_head()) return;
    const Context& context = lanes_.context();
    const Codec& codec = size.plan.codecs.at(use.role);
    std::optional<InputFactor> factor;
    if (auto [matrix, tokens] = kept_hessian(work_, lanes_, use.role); matrix.defined())
      factor.emplace(std::move(matrix), tokens);
    const EncodeOptions options =
        factor ? factor->options(method_, {&codec, 1}) : EncodeOptions{.search = true};
    const auto [rows, cols] = lanes_.weights().shape(use.role);
    const std::int64_t step = rows_at_once(context.device, cols);
    for (std::int64_t top = 0; top < rows; top += step) {
      const Tensor weights =
          read_rows(context, lanes_.weights(), use.role, top, std::min(step, rows - top));
      const Tensor decoded =
          writes ? size.rounder.write_rows({use.role, weights, weights, {}, top}, options)
                 : rounded_values(codec, weights, options);
      for (std::int64_t slice = 0; !is_head() && slice < stage_.slices; ++slice) {
        const std::int64_t first = std::max(top, use.first_of(slice));
        const std::int64_t end = std::min(top + decoded.size(0), use.first_of(slice) + use.rows);
        if (first >= end) continue;
        const Slab slab{&use, first - use.first_of(slice),
                        decoded.slice(0, first - top, end - top)};
        lanes_.apply(stage_, {&slab, 1}, rows_[slice], size.shift);
      }
    }
  }

  const Lanes& lanes_;
  const Method& method_;
  const WorkFolder& work_;
  std::size_t index_;
  const llama::Stage& stage_;
  std::vector<std::vector<Row>> rows_;  // the source's, by slice, as are the weights
  std::vector<Tensor> weights_;
  std::vector<Use> own_;  // the products whose matrices only this stage reads
  std::vector<Use> shared_;
};

}  // namespace

std::vector<RoundingReport> round_traced(const Context& context, const TracedModel& model,
                                         std::span<const SizeToRound> sizes,
                                         const Windows& statistics, const Method& method,
                                         const fs::path& work, Savepoints& savepoints,
                                         Progress& progress) {
  const WorkFolder kept(context, work);
  const std::int64_t windows = statistics.count();
  const std::int64_t count = windows * (std::ssize(sizes) + 1);
  Lanes lanes(context, model, statistics.length, count, work);
  const std::vector<llama::Stage>& stages = lanes.schedule().stages;
  std::deque<Size> walked;
  for (const auto& [plan, sink, warnings] : sizes) {
    walked.push_back({plan,
                      MatrixRounder(context, model.weights, plan, method, kept, sink, warnings),
                      warnings, windows * (std::ssize(walked) + 1)});
  }
  std::vector<llama::Follower> all(count);
  for (std::int64_t lane = 0; lane < count; ++lane) all[lane] = {lane, lane % windows};

  std::size_t first = 0;
  if (const auto& saved = savepoints.found()) {
    first = saved->values.at("stage");
    lanes.restore(stages.at(first - 1).live_after, count, saved->folder / kLanesFile);
    for (std::size_t i = 0; i < walked.size(); ++i)
      walked[i].rounder.restore(saved->values.at("sizes").at(i));
  } else {
    for (std::int64_t lane = 0; lane < count; lane += windows) lanes.start(statistics, lane);
  }
  const int layers = model.weights.extent().layers;
  const std::vector<std::size_t> cuts = narrowest_cuts(lanes.schedule(), layers);
  progress.step("round", "layer", layers_before(lanes, first), layers);
  for (std::size_t index = first; index < stages.size(); ++index) {
    lanes.run(stages[index].before, all);
    const StageRounder stage(lanes, method, kept, index, windows);
    for (Size& size : walked) stage.round(size);
    const std::int64_t done = layers_before(lanes, index + 1);
    const auto fill = [&](Json& values, const fs::path& folder) {
      values = {{"done", done}, {"stage", index + 1}};
      for (const Size& size : walked) values["sizes"].push_back(size.rounder.save());
      lanes.save(stages[index].live_after, count, folder / kLanesFile);
    };
    if (std::ranges::binary_search(cuts, index)) savepoints.offer(fill);
    if (done == layers_before(lanes, index)) continue;
    release_freed_memory();
    progress.step("round", "layer", done, layers);
  }
  std::vector<RoundingReport> reports;
  reports.reserve(walked.size());
  for (Size& size : walked) reports.push_back({.weights = size.rounder.finish()});
  return reports;
}

}  // namespace bitwright
