#include "model/ngram_memory.h"
#include "model/walker.h"
#include "round/expert_errors.h"
#include "round/matrix_rounder.h"
#include "round/report_json.h"
#include "round/tensor_files.h"

namespace bitwright {
namespace {

constexpr std::int64_t kHeldOutTokens = 2048;

// Rounds inputs as the runtime will, and notes the range of what it would cache.
struct QuantizedTap : RoundedInputs {
  KeysAndValues cache(int /*layer*/, KeysAndValues fresh) override {
    largest_key = std::max(largest_key, largest_element(fresh.keys));
    largest_value = std::max(largest_value, largest_element(fresh.values));
    return fresh;
  }

  float largest_key = 0;
  float largest_value = 0;
};

// The two models' views of one tensor with a row for each token. The source's is undefined when
// there is no upstream correction.
struct Pair {
  Tensor source;
  Tensor quantized;
};

// What a path's branches read, and what they add to.
struct PathWork {
  Pair normed;
  Pair sum;
  bool sum_is_stream = false;
  Tensor fold;
  Tensor pooled;          // H over all tokens, toward which an expert's is shrunk
  Correction correction;  // from all tokens, for every routed expert
};

// One branch while it is rounded, in the folded basis.
struct BranchWork {
  Parameters weights;
  std::map<Role, Scaling> scalings;
  LoadedBranch source;
  LoadedBranch quantized;
  std::vector<Batch> batches;
  QuantizedTap tap;
  ExpertSample sample;

  [[nodiscard]] const Branch& branch() const { return source.branch(); }
};

// The last sweep: rounds in model order, and carries the source's stream beside the quantized one.
// Both follow the source's routing.
class Sweep {
 public:
  Sweep(const Context& context, const Source& source, const RoundingPlan& plan, Tokens tokens,
        const Method& method, const fs::path& work, TensorSink& sink, Progress& progress)
      : context_(context),
        plan_(plan),
        method_(method),
        model_(fast_model(context, source.architecture(), source)),
        tokens_(std::move(tokens)),
        work_(context, work),
        sink_(sink),
        progress_(progress),
        rounder_(context, source, plan, method, work_, sink, progress),
        upstream_(method.upstream && method.rounding == Rounding::Gptq) {}

  RoundingReport run(Savepoints& savepoints) {
    const std::optional<Savepoints::Saved>& saved = savepoints.found();
    if (saved) {
      restore(*saved);
    } else {
      start_streams();
    }
    const auto reached = [&](int done) {
      savepoints.offer([&](Json& values, const fs::path& folder) { values = save(done, folder); });
    };
    walk(model_, Direction::Forward, "round", progress_,
         [&](const Block& block) { round_block(block); },
         {saved ? saved->values.at("done").get<int>() : 0, reached});
    round_head();
    return {.weights = rounder_.finish(), .experts = std::move(experts_)};
  }

 private:
  [[nodiscard]] Json save(int done, const fs::path& folder) const {
    return {{"done", done},
            {"source", save_stream(source_, folder, "source")},
            {"quantized", save_stream(quantized_, folder, "quantized")},
            {"rounder", rounder_.save()},
            {"experts", experts_}};
  }

  void restore(const Savepoints::Saved& saved) {
    source_ = restore_stream(context_, saved.values.at("source"), saved.folder);
    quantized_ = restore_stream(context_, saved.values.at("quantized"), saved.folder);
    rounder_.restore(saved.values.at("rounder"));
    saved.values.at("experts").get_to(experts_);
  }

  // Returns the tokens' rows of the rounded table.
  Tensor round_table(Role table) {
    const auto [total, width] = model_.weights.shape(table);
    const InputFactor factor(
        work_.load(Kept::Hessian, table, {width, width}),
        effective_tokens(context_.ranks, work_.load(Kept::TokenWeights, table)));
    Tensor picked = token_zeros(context_, {tokens_.size(), width});
    progress_.step("round embedding", "row", 0, total);
    model_.for_each_slab(table, [&](std::int64_t first, const Tensor& rows) {
      const Tensor decoded = rounder_.write_rows(
          table, first, rows, rows, {}, factor.options(method_, {&plan_.codecs.at(table), 1}));
      for (const Batch& batch : tokens_.batches) {
        const Tensor local = batch.take(tokens_.ids) - first;
        const Tensor here = local.ge(0).logical_and(local.lt(rows.size(0))).nonzero().squeeze(1);
        batch.take(picked).index_copy_(0, here,
                                       decoded.index_select(0, local.index_select(0, here)));
      }
      progress_.step("round embedding", "row", first + rows.size(0), total);
    });
    return picked;
  }

  void start_streams() {
    const Tensor rows = round_table(kEmbedding);
    const bool two_tables = model_.weights.has(kLayerEmbedding);
    quantized_ =
        start_stream(model_, tokens_, rows, two_tables ? round_table(kLayerEmbedding) : Tensor());
    if (upstream_) source_ = start_stream(model_, tokens_);
  }

  // Writes a norm, folded where measuring chose so, and applies it to both streams.
  PathWork apply_norm(const std::optional<Role>& role) {
    Norm reading = read_norm(model_, role);
    FoldedNorm norm{.weight = reading.weight};
    if (role && work_.has(Kept::Fold, *role)) {
      norm = fold_norm(norm.weight, work_.load(Kept::Fold, *role), sink_.float_type(*role),
                       sink_.stored_centre(*role));
    }
    if (role) rounder_.write_floats(*role, norm.weight);
    reading.weight = norm.weight;
    Pair normed{.quantized = normed_stream(model_, tokens_, quantized_.values, reading)};
    if (upstream_) normed.source = normed_stream(model_, tokens_, source_.values, reading);
    return {.normed = normed, .fold = norm.fold};
  }

  // The sums of a stage that reads the normed stream, over all the statistics' tokens.
  [[nodiscard]] StageSums sum_normed(const Pair& normed, const Tensor& weights) const {
    StageSums sums(context_, model_.architecture.hidden, upstream_);
    for (const Batch& batch : tokens_.batches) {
      if (!batch.gives_statistics()) continue;
      const Tensor z = batch.take(normed.quantized);
      sums.add(upstream_ ? batch.take(normed.source) : z, z, batch.take(weights));
    }
    return sums;
  }

  void pool(PathWork& input, const Tensor& weights) const {
    StageSums sums = sum_normed(input.normed, weights);
    input.pooled = sums.hessian();
    if (!upstream_) return;
    sums.factor(effective_tokens(context_.ranks, weights));
    input.correction = sums.correction();
  }

  void round_block(const Block& block) {
    add_memory(model_, block, tokens_, quantized_);
    if (upstream_) add_memory(model_, block, tokens_, source_);
    const std::vector<Tensor> sums = path_sums(model_, block, quantized_.values);
    std::vector<Tensor> source_sums(sums.size());
    if (upstream_) source_sums = path_sums(model_, block, source_.values);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      PathWork input = apply_norm(block.paths[i].norm);
      input.sum = {.source = source_sums[i], .quantized = sums[i]};
      input.sum_is_stream = !model_.architecture.sums_apart(block);
      round_path(block.paths[i], input);
    }
    end_block(model_, block, tokens_, sums, quantized_.values);
    if (upstream_) end_block(model_, block, tokens_, source_sums, source_.values);
    rounder_.note_range(fmt::format("the outputs of layer {}", block.layer()),
                        largest_of_tokens(context_.ranks, quantized_.values));
  }

  void round_path(const Path& path, PathWork& input) {
    const Routing routing(model_, path, tokens_, (upstream_ ? source_ : quantized_).values,
                          upstream_ ? input.normed.source : input.normed.quantized, input.fold);
    if (path.experts) {
      rounder_.write_floats(path.router(), routing.router());
      pool(input, work_.load(Kept::TokenWeights, path.router()));
    }
    for (const Branch& branch : path.branches(model_.weights))
      round_branch(branch, input, routing.batches(branch));
  }

  void round_branch(const Branch& branch, const PathWork& input, std::vector<Batch> batches) {
    Parameters weights = read_parameters(model_, branch);
    auto scalings = fold_branch(branch, input.fold, work_, weights);
    for (const auto& [role, values] : weights) {
      if (!is_matrix(role)) rounder_.write_floats(role, values);
    }

    if (branch.expert >= 0) {
      std::int64_t own = 0;
      for (const Batch& batch : batches) own += batch.gives_statistics() ? batch.count : 0;
      std::int64_t& count = experts_[branch.layer].tokens.emplace_back();
      for (const std::int64_t part : context_.ranks.gather(own)) count += part;
    }
    const LoadedBranch loaded(model_, branch, weights);
    BranchWork work{.weights = std::move(weights),
                    .scalings = std::move(scalings),
                    .source = loaded,
                    .quantized = loaded,
                    .batches = std::move(batches)};
    for (std::size_t stage = 0; stage + 1 < branch.stages.size(); ++stage)
      round_inner_stage(work, stage, input);
    round_writer(work, input);
    if (std::holds_alternative<Attention>(branch.mixer) && !branch.takes) {
      const float largest_key = context_.ranks.largest(work.tap.largest_key);
      sink_.write_cache_range(branch.layer, largest_key,
                              context_.ranks.largest(work.tap.largest_value));
    }
  }

  void round_inner_stage(BranchWork& work, std::size_t index, const PathWork& input) {
    const Stage& stage = work.branch().stages[index];
    const bool routed = work.branch().expert >= 0;
    const Tensor weights = work_.load(Kept::TokenWeights, stage.readers.front());
    const bool corrects = upstream_ && !routed;
    StageSums sums(context_, model_.weights.shape(stage.readers.front()).cols, corrects);
    Tap untapped;
    for (const Batch& batch : work.batches) {
      if (!batch.gives_statistics() && !routed) continue;
      const Tensor z = work.quantized.stage_input(index, batch.take(input.normed.quantized),
                                                  batch.length, work.tap);
      if (routed) work.sample.offer(batch, z);
      if (!batch.gives_statistics()) continue;
      const Tensor x = corrects ? work.source.stage_input(index, batch.take(input.normed.source),
                                                          batch.length, untapped)
                                : z;
      sums.add(x, z, batch.take_weights(weights));
    }
    sums.factor(effective_tokens(context_.ranks, weights), routed ? input.pooled : Tensor());
    round_stage(work, stage, sums, routed ? input.correction : sums.correction());
  }

  // What the writer's output on z lacks of the source's `output` and of the drift.
  [[nodiscard]] Tensor shortfall(const BranchWork& work, const Batch& batch, const Tensor& z,
                                 const Tensor& output) const {
    Tap untapped;
    const Tensor lack = batch.take(source_.values) - batch.take(quantized_.values);
    lack.div_(model_.architecture.residual_multiplier);
    add_multiple(lack, 1, output);
    add_multiple(lack, -1, work.source.project(work.branch().writer(), z, untapped));
    return lack.to(model_.type);
  }

  // Adds the writer's batch to `sums`, and the source's output to its stream.
  void follow_source(const BranchWork& work, const PathWork& input, const Batch& batch,
                     const Tensor& z, const Tensor& weights, StageSums& sums) {
    const Role writer = work.branch().writer();
    Tap untapped;
    Tensor x;
    Tensor output;
    if (batch.gives_statistics() && work_.has(Kept::Output, writer)) {
      output = work_.load_rows(Kept::Output, writer, batch.first,
                               {batch.count, model_.architecture.hidden}, model_.type);
    } else {
      x = mix(work.source, input.normed.source, source_.sides, batch, untapped);
      output = work.source.project(writer, x, untapped);
    }
    if (batch.gives_statistics() && takes_drift(writer, input.sum_is_stream)) {
      sums.add_for_writer(shortfall(work, batch, z, output), z, batch.take_weights(weights));
    } else if (batch.gives_statistics()) {
      sums.add(x, z, batch.take_weights(weights));
    }
    batch.add_output(input.sum.source, output, model_.architecture.residual_multiplier);
  }

  // Also adds the branch's output to both sums.
  void round_writer(BranchWork& work, const PathWork& input) {
    const Role writer = work.branch().writer();
    const double multiplier = model_.architecture.residual_multiplier;
    const Tensor weights = work_.load(Kept::TokenWeights, writer);
    StageSums sums(context_, model_.weights.shape(writer).cols, upstream_);
    std::vector<Tensor> mixed;
    for (const Batch& batch : work.batches) {
      const Tensor z =
          mix(work.quantized, input.normed.quantized, quantized_.sides, batch, work.tap);
      mixed.push_back(context_.spill ? token_zeros(context_, z.sizes(), z.scalar_type()).copy_(z)
                                     : z);
      if (writer.expert >= 0) work.sample.offer(batch, z);
      if (upstream_) {
        follow_source(work, input, batch, z, weights, sums);
      } else if (batch.gives_statistics()) {
        sums.add(z, z, batch.take_weights(weights));
      }
    }
    sums.factor(effective_tokens(context_.ranks, weights));
    round_stage(work, work.branch().stages.back(), sums, sums.correction());
    for (std::size_t i = 0; i < mixed.size(); ++i) {
      work.batches[i].add_output(input.sum.quantized,
                                 work.quantized.project(writer, mixed[i], work.tap), multiplier);
    }
  }

  void round_stage(BranchWork& work, const Stage& stage, const StageSums& sums,
                   const Correction& correction) {
    Parameters targets;
    for (const Role role : stage.readers) targets[role] = correction.apply(work.weights.at(role));
    for (const Role role : stage.readers) {
      const Tensor decoded =
          rounder_.write_matrix(role, work.weights.at(role), targets, work.scalings.at(role), sums);
      work.tap.roundings[role] = rounder_.note_inputs(role, sums);
      work.quantized.set(role, decoded);
      if (role.expert < 0 || !context_.ranks.leads()) continue;
      ExpertLayerReport& report = experts_[role.layer];
      const auto side = role.kind == Kind::Down ? &ExpertText::down : &ExpertText::gate_up;
      work.sample.compare(plan_.codecs.at(role), targets.at(role), work.scalings.at(role).columns,
                          decoded, report.calibration.*side, report.held_out.*side);
    }
    work.sample = {};
  }

  void round_head() {
    const PathWork input = apply_norm(kFinalNorm);
    if (!model_.weights.has(kHead)) return;
    const Tensor weights = work_.load(Kept::TokenWeights, kHead);
    StageSums sums = sum_normed(input.normed, weights);
    sums.factor(effective_tokens(context_.ranks, weights));
    const auto for_each_target = [&](const auto& body) {
      model_.for_each_slab(kHead, [&](std::int64_t first, const Tensor& rows) {
        if (input.fold.defined()) rows.mul_(input.fold);
        body(first, rows, sums.correction().apply(rows));
      });
    };
    EncodeOptions options = sums.input_factor().options(method_, {&plan_.codecs.at(kHead), 1});
    if (plan_.codecs.at(kHead).has_global_scale()) {
      for_each_target([&](std::int64_t, const Tensor&, const Tensor& target) {
        options.largest = std::max(options.largest, largest_element(target));
      });
    }
    const std::int64_t total = model_.architecture.vocabulary;
    progress_.step("round head", "row", 0, total);
    for_each_target([&](std::int64_t first, const Tensor& rows, const Tensor& target) {
      rounder_.write_rows(kHead, first, rows, target, {.columns = input.fold}, options);
      progress_.step("round head", "row", first + rows.size(0), total);
    });
    rounder_.note_inputs(kHead, sums);
  }

  const Context& context_;
  const RoundingPlan& plan_;
  const Method& method_;
  Model model_;
  Tokens tokens_;
  WorkFolder work_;
  TensorSink& sink_;
  Progress& progress_;
  MatrixRounder rounder_;
  bool upstream_;
  Stream source_;  // empty without upstream correction
  Stream quantized_;
  std::map<int, ExpertLayerReport> experts_;
};

}  // namespace

RoundingReport round_calibrated(const Context& context, const Source& source,
                                const RoundingPlan& plan, const Windows& statistics,
                                const Windows& held_out, const Method& method, const fs::path& work,
                                TensorSink& sink, Savepoints& savepoints, Progress& progress) {
  Windows carried;
  if (source.architecture().experts.count > 0 && held_out.count() > 0) {
    carried = held_out;
    carried.ids.resize(held_out.length * std::clamp<std::int64_t>(kHeldOutTokens / held_out.length,
                                                                  1, held_out.count()));
  }
  return Sweep(context, source, plan, Tokens(context, statistics, carried, context.ranks.own),
               method, work, sink, progress)
      .run(savepoints);
}

}  // namespace bitwright
