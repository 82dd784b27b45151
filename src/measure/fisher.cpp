#include "base/error.h"
#include "measure/stage_measure.h"
#include "measure/tables.h"
#include "model/backward.h"
#include "model/walker.h"

namespace bitwright {
namespace {

// Returns the stream after the last block, and leaves each block's input in the work folder.
Stream sweep_forward(const Measurement& measurement, Progress& progress) {
  const Model& model = measurement.model;
  Stream stream = start_stream(model, measurement.tokens);
  Tap untapped;
  walk(model, Direction::Forward, "run", progress, [&](const Block& block) {
    measurement.work.save(Kept::Stream, block.key(), stream.values.to(at::kBFloat16));
    run_block(model, block, measurement.tokens, stream, untapped);
  });
  if (!std::isfinite(stream.values.sum().item<double>())) {
    refuse("the source model's activations overflow float32 on the calibration text");
  }
  return stream;
}

void measure_branch(Measurement& measurement, const Path& path, const Branch& branch,
                    const FoldedInput& pooled, BackwardPass& pass) {
  const Parameters weights = read_parameters(measurement.model, branch);
  const LoadedBranch loaded(measurement.model, branch, weights);
  std::vector<StageMeasure> stages;
  stages.reserve(branch.stages.size());
  stages.emplace_back(measurement, branch.stages.front(), path.router ? std::nullopt : path.norm,
                      pooled);
  for (const Stage& stage : std::span(branch.stages).subspan(1))
    stages.emplace_back(measurement, stage, stage.producer);
  const std::vector<Batch> batches = pass.routing().batches(branch);
  const auto trace_part = [&](int part, auto add) {
    for (const Batch& batch : batches) {
      if (batch.part != part) continue;
      const std::vector<StageTrace> traces = pass.trace(loaded, batch);
      for (std::size_t i = 0; i < stages.size(); ++i) std::invoke(add, stages[i], traces[i], batch);
    }
  };
  trace_part(Measurement::kStatistics, &StageMeasure::add_statistics);
  for (StageMeasure& stage : stages) stage.prepare(weights);
  trace_part(Measurement::kScoring, &StageMeasure::add_scores);
  for (StageMeasure& stage : stages) stage.finish();
}

void sweep_backward(Measurement& measurement, const Sides& sides, Stream& gradient,
                    Progress& progress) {
  const auto measure_path = [&](const Path& path, BackwardPass& pass) {
    const FoldedInput pooled = pool_input(measurement, path, pass.normed(), pass.at_sum());
    for (const Branch& branch : path.branches)
      measure_branch(measurement, path, branch, pooled, pass);
  };
  walk(measurement.model, Direction::Backward, "measure", progress, [&](const Block& block) {
    const Tensor input =
        measurement.work.load(Kept::Stream, block.key(), gradient.values.sizes(), at::kBFloat16);
    measurement.work.remove(Kept::Stream, block.key());
    run_backward(measurement.model, block, measurement.tokens, {input, sides}, gradient,
                 measure_path);
  });
}

struct Top {
  Tensor gradient;  // at the last block's output
  std::optional<HeadUse> head;
};

Top start_gradient(const Measurement& measurement, const Tensor& stream, Progress& progress) {
  const Model& model = measurement.model;
  const Tensor norm = model.read(kFinalNorm);
  const Tensor hidden = normed_stream(model, measurement.tokens, stream, norm);
  Top top{.gradient = at::zeros_like(stream)};
  Tensor at_hidden;
  if (model.architecture.has_head) {
    const LogitGradient drawn =
        draw_logit_gradient(model, hidden, measurement.method.seed, progress);
    at_hidden = model.mix_rows(model.head(), drawn.ids, drawn.coefficients);
    top.head = {.hidden = hidden, .gradient = drawn};
  } else {
    at_hidden = draw_isotropic_gradient(hidden, measurement.method.seed);
  }
  add_norm_gradient(model, measurement.tokens, stream, norm, at_hidden, top.gradient);
  return top;
}

}  // namespace

Damage measure_fisher(const Source& source, const Menus& menus, const Windows& statistics,
                      const Windows& scoring, const Method& method, const fs::path& work,
                      Progress& progress) {
  Measurement measurement{
      .model = {.architecture = source.architecture(), .weights = source, .type = fast_type()},
      .menus = menus,
      .method = method,
      .work = WorkFolder(work),
      .tokens = Tokens({&statistics, &scoring}),
      .statistics_tokens = statistics.tokens()};
  Stream last = sweep_forward(measurement, progress);
  Top top = start_gradient(measurement, std::exchange(last.values, {}), progress);
  if (source.has(kHead)) measure_table(measurement, kHead, std::exchange(top.head, {}), {});
  Stream gradient{.values = top.gradient};
  sweep_backward(measurement, std::exchange(last.sides, {}), gradient, progress);
  const TableGradients tables =
      table_gradients(measurement.model, measurement.tokens, std::move(gradient));
  measure_table(measurement, kEmbedding, top.head, tables.rows);
  if (tables.layer_rows.defined())
    measure_table(measurement, kLayerEmbedding, {}, tables.layer_rows);
  for (auto& [role, costs] : measurement.damage) {
    for (double& cost : costs) cost /= static_cast<double>(scoring.tokens());
  }
  return std::move(measurement.damage);
}

}  // namespace bitwright
