#include "base/error.h"
#include "measure/stage_measure.h"
#include "measure/tables.h"

namespace bitwright {
namespace {

// Returns the last hidden state, and leaves each block's input in the work folder.
Tensor sweep_forward(const Measurement& measurement, Progress& progress) {
  const Model& model = measurement.model;
  Tensor stream = model.embed(measurement.tokens.ids);
  Tap untapped;
  walk(model, Direction::Forward, "run", progress, [&](const Block& block) {
    measurement.work.save(Kept::Stream, block.norm, stream.to(at::kBFloat16));
    run_block(model, block, measurement.tokens, stream, untapped);
  });
  if (!std::isfinite(stream.sum().item<double>())) {
    refuse("the source model's activations overflow float32 on the calibration text");
  }
  return stream;
}

void measure_branch(Measurement& measurement, const Block& block, const Branch& branch,
                    const PooledInput& pooled, BackwardPass& pass) {
  const Parameters weights = read_parameters(measurement.model, branch);
  const LoadedBranch loaded(measurement.model, branch, weights);
  std::vector<StageMeasure> stages;
  stages.reserve(branch.stages.size());
  stages.emplace_back(measurement, branch.stages.front(),
                      block.router ? std::nullopt : std::optional(block.norm), pooled);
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

void sweep_backward(Measurement& measurement, const Tensor& gradient, Progress& progress) {
  const Model& model = measurement.model;
  walk(model, Direction::Backward, "measure", progress, [&](const Block& block) {
    BackwardPass pass(
        model, block, measurement.tokens,
        measurement.work.load(Kept::Stream, block.norm, gradient.sizes(), at::kBFloat16), gradient);
    measurement.work.remove(Kept::Stream, block.norm);
    const PooledInput pooled =
        block.router ? pool_input(measurement, block, pass.normed(), gradient) : PooledInput();
    for (const Branch& branch : block.branches)
      measure_branch(measurement, block, branch, pooled, pass);
    pass.finish();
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
  Top top = start_gradient(measurement, sweep_forward(measurement, progress), progress);
  if (source.has(kHead)) measure_table(measurement, kHead, std::exchange(top.head, {}), {});
  sweep_backward(measurement, top.gradient, progress);
  measure_table(measurement, kEmbedding, top.head,
                top.gradient.mul_(source.architecture().embedding_multiplier));
  for (auto& [role, costs] : measurement.damage) {
    for (double& cost : costs) cost /= static_cast<double>(scoring.tokens());
  }
  return std::move(measurement.damage);
}

}  // namespace bitwright
