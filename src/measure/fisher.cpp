#include "base/error.h"
#include "measure/range_tap.h"
#include "measure/stage_measure.h"
#include "measure/tables.h"
#include "model/backward.h"
#include "model/walker.h"
#include "round/tensor_files.h"
#include "source/role_json.h"

namespace bitwright {
namespace {

// What the way down carries, and what it holds for the tables at its end.
struct Descent {
  Stream gradient;
  Sides sides;  // of the forward pass
  std::optional<HeadUse> head;
};

void save_descent(const Descent& descent, Json& values, const fs::path& folder) {
  values["gradient"] = save_stream(descent.gradient, folder, "gradient");
  values["forward"] = save_stream({.sides = descent.sides}, folder, "forward");
  if (!descent.head) return;
  values["head"] =
      Json::array({save_tokens(descent.head->hidden, folder, "hidden"),
                   save_tokens(descent.head->gradient.ids, folder, "labels"),
                   save_tokens(descent.head->gradient.coefficients, folder, "coefficients")});
}

Descent restore_descent(const Context& context, const Savepoints::Saved& saved) {
  const auto& [values, folder] = saved;
  Descent descent{.gradient = restore_stream(context, values.at("gradient"), folder),
                  .sides = restore_stream(context, values.at("forward"), folder).sides};
  if (!values.contains("head")) return descent;
  const auto part = [&](int index) {
    return restore_tokens(context, saved.values["head"].at(index), saved.folder);
  };
  descent.head = {.hidden = part(0), .gradient = {.ids = part(1), .coefficients = part(2)}};
  return descent;
}

// Keeps the outputs that spare rounding a pass through the source. A GPU computes them sooner than
// a disk stores them.
class ForwardTap : public RangeTap {
 public:
  explicit ForwardTap(const Measurement& measurement) : measurement_(measurement) {}

  void expect(const Block& block) {
    const Model& model = measurement_.model;
    saved_rows_.clear();
    if (!measurement_.method.keeps_outputs() || model.context.device.is_gpu()) return;
    for (const Path& path : block.paths) {
      for (const Branch& branch : path.branches(model.weights)) {
        if (takes_drift(branch.writer(), !model.architecture.sums_apart(block)) && !branch.leaves)
          saved_rows_[branch.writer()] = 0;
      }
    }
  }

  void output(Role role, const Tensor& /*x*/, const Tensor& y) override {
    const auto found = saved_rows_.find(role);
    if (found == saved_rows_.end() || found->second == measurement_.statistics_tokens()) return;
    measurement_.work.save_rows(Kept::Output, role, found->second, y);
    found->second += y.size(0);
  }

 private:
  const Measurement& measurement_;
  std::map<Role, std::int64_t> saved_rows_;  // by writer
};

// Returns the stream after the last block, and leaves each block's input in the work folder.
Stream sweep_forward(const Measurement& measurement, const fs::path& work, Savepoints& savepoints,
                     Progress& progress) {
  Model model = measurement.model;
  model.precision = Precision::Full;  // rounding aims at what this sweep computes
  const std::optional<Savepoints::Saved>& saved = savepoints.found();
  Stream stream = saved ? restore_stream(model.context, saved->values.at("forward"), saved->folder)
                        : start_stream(model, measurement.tokens);
  ForwardTap ranges(measurement);
  if (saved) saved->values.at("loud").get_to(ranges.loud);
  const auto visit = [&](const Block& block) {
    measurement.work.save(Kept::Stream, block.key(), stream.values, at::kBFloat16);
    ranges.expect(block);
    run_block(model, block, measurement.tokens, stream, ranges);
  };
  const auto reached = [&](int done) {
    savepoints.offer([&](Json& values, const fs::path& folder) {
      values = {{"done", done},
                {"forward", save_stream(stream, folder, "forward")},
                {"loud", ranges.loud}};
    });
  };
  walk(model, Direction::Forward, "run", progress, visit,
       {saved ? saved->values.at("done").get<int>() : 0, reached});
  if (!std::isfinite(token_lengths(stream.values).sum().item<double>())) {
    refuse("the source model's activations overflow float32 on the calibration text");
  }
  write_loud_matrices(work, ranges.finish(model, measurement.tokens, stream.values));
  return stream;
}

void measure_branch(Measurement& measurement, const Path& path, const Branch& branch,
                    const FoldedInput& pooled, BackwardPass& pass) {
  const Parameters weights = read_parameters(measurement.model, branch);
  const LoadedBranch loaded(measurement.model, branch, weights);
  std::vector<StageMeasure> stages;
  stages.reserve(branch.stages.size());
  stages.emplace_back(measurement, branch.stages.front(),
                      path.experts || !measurement.norms_fold ? std::nullopt : path.norm, pooled);
  for (const Stage& stage : std::span(branch.stages).subspan(1))
    stages.emplace_back(measurement, stage, stage.producer);
  const std::vector<Batch> batches = pass.routing().batches(branch);
  const auto trace_part = [&](Part part) {
    for (const Batch& batch : batches) {
      if (batch.part != part) continue;
      const std::vector<StageTrace> traces = pass.trace(loaded, batch);
      for (std::size_t i = 0; i < stages.size(); ++i) {
        if (batch.gives_statistics()) stages[i].add_statistics(traces[i], batch);
        if (part != Part::Fitted) stages[i].add_scores(traces[i], batch);
      }
    }
  };
  trace_part(Part::Fitted);
  loaded.release();
  for (StageMeasure& stage : stages) stage.prepare(weights, loaded);
  trace_part(Part::Scored);
  trace_part(Part::HeldOut);
  for (StageMeasure& stage : stages) stage.finish();
}

void sweep_backward(Measurement& measurement, Descent& descent, int first, Savepoints& savepoints,
                    Progress& progress) {
  const auto measure_path = [&](const Path& path, BackwardPass& pass) {
    const FoldedInput pooled = pool_input(measurement, path, pass.normed(), pass.at_sum());
    for (const Branch& branch : path.branches(measurement.model.weights))
      measure_branch(measurement, path, branch, pooled, pass);
  };
  std::vector<Role> spent;  // inputs that only the latest savepoint still needs
  const auto visit = [&](const Block& block) {
    const Tensor input = measurement.work.load_tokens(
        Kept::Stream, block.key(), descent.gradient.values.sizes(), at::kBFloat16);
    spent.push_back(block.key());
    run_backward(measurement.model, block, measurement.tokens, {input, descent.sides},
                 descent.gradient, measure_path);
  };
  const auto reached = [&](int done) {
    const auto fill = [&](Json& values, const fs::path& folder) {
      values = {{"done", done}, {"damage", measurement.damage}};
      save_descent(descent, values, folder);
    };
    if (done == measurement.model.architecture.layers) {
      savepoints.save(fill);
    } else if (!savepoints.offer(fill)) {
      return;
    }
    for (const Role key : std::exchange(spent, {})) measurement.work.remove(Kept::Stream, key);
  };
  walk(measurement.model, Direction::Backward, "measure", progress, visit, {first, reached});
}

// Each token's weight in the loss, with a mean of 1 over all ranks' text.
Tensor loss_weights(const Measurement& measurement, const Windows& statistics,
                    const Windows& scoring) {
  std::vector<float> all;
  for (const Windows* part : {&statistics, &scoring}) {
    const std::size_t end = all.size() + part->ids.size();
    all.insert(all.end(), part->weights.begin(), part->weights.end());
    all.resize(end, 1);
  }
  const Tensor weights = at::tensor(all);
  return to_device(measurement.context(),
                   picked(weights / weights.mean(), measurement.tokens.places));
}

// From the stream after the last block.
Descent start_descent(const Measurement& measurement, Stream last, const Tensor& weights,
                      Progress& progress) {
  const Model& model = measurement.model;
  const Norm norm = read_norm(model, kFinalNorm);
  const Tensor hidden = normed_stream(model, measurement.tokens, last.values, norm);
  Descent descent{.gradient = {.values = token_zeros(model.context, last.values.sizes())},
                  .sides = std::move(last.sides)};
  Tensor at_hidden;
  if (model.architecture.has_head) {
    const LogitGradient drawn = draw_logit_gradient(model, hidden, measurement.tokens.places,
                                                    measurement.method.seed, progress);
    drawn.coefficients.mul_(weights.sqrt().unsqueeze(1));
    at_hidden = model.mix_rows(model.head(), drawn.ids, drawn.coefficients);
    descent.head = {.hidden = hidden, .gradient = drawn};
  } else {
    at_hidden = draw_isotropic_gradient(model.context, hidden, measurement.tokens.places,
                                        measurement.method.seed);
  }
  add_norm_gradient(model, measurement.tokens, last.values, norm, at_hidden,
                    descent.gradient.values);
  return descent;
}

}  // namespace

Damage measure_fisher(const Context& context, const Source& source, const Menus& menus,
                      const Windows& statistics, const Windows& scoring, const Method& method,
                      const fs::path& work, Savepoints& savepoints, Progress& progress) {
  Measurement measurement{.model = fast_model(context, source.architecture(), source),
                          .menus = menus,
                          .method = method,
                          .work = WorkFolder(context, work),
                          .tokens = Tokens(context, statistics, scoring, context.ranks.own),
                          .window = scoring.ids.empty() ? statistics.length : scoring.length};
  measurement.model.precision = Precision::Rough;
  const auto is_packed = [](const auto& entry) { return entry.second.mxfp4; };
  measurement.norms_fold =
      source.architecture().streams == 1 && std::ranges::none_of(source.tensors(), is_packed);
  Descent descent;
  int done = 0;
  if (const auto& saved = savepoints.found(); saved && saved->values.contains("gradient")) {
    descent = restore_descent(context, *saved);
    saved->values.at("damage").get_to(measurement.damage);
    done = saved->values.at("done");
  } else {
    Stream last = sweep_forward(measurement, work, savepoints, progress);
    descent = start_descent(measurement, std::move(last),
                            loss_weights(measurement, statistics, scoring), progress);
    if (source.has(kHead)) measure_table(measurement, kHead, std::exchange(descent.head, {}), {});
  }
  sweep_backward(measurement, descent, done, savepoints, progress);
  descent.sides.clear();
  for (const auto& [side, gradient] : descent.gradient.sides) {
    if (side.kind == Kind::NgramTable) measure_ngram_table(measurement, side.layer, gradient);
  }
  const TableGradients tables =
      table_gradients(measurement.model, measurement.tokens, std::move(descent.gradient));
  measure_table(measurement, kEmbedding, descent.head, tables.rows);
  if (tables.layer_rows.defined())
    measure_table(measurement, kLayerEmbedding, {}, tables.layer_rows);
  for (auto& [role, costs] : measurement.damage) {
    context.ranks.sum(costs);
    for (double& cost : costs) cost /= static_cast<double>(scored_tokens(statistics, scoring));
  }
  return std::move(measurement.damage);
}

}  // namespace bitwright
