#include "model/walker.h"
#include "round/fold.h"
#include "round/matrix.h"
#include "round/rounded_inputs.h"
#include "round/stage_sums.h"

namespace bitwright {
namespace {

// Rounds inputs as the runtime will, and notes the range of what it would cache.
struct QuantizedTap : RoundedInputs {
  void cache(int /*layer*/, const Tensor& keys, const Tensor& values) override {
    largest_key = std::max(largest_key, largest_element(keys));
    largest_value = std::max(largest_value, largest_element(values));
  }

  float largest_key = 0;
  float largest_value = 0;
};

// The two models' views of one tensor with a row for each token.
struct Pair {
  Tensor source;
  Tensor quantized;
};

// One branch while it is rounded, in the folded basis.
struct BranchWork {
  Parameters weights;
  std::map<Role, Scaling> scalings;
  LoadedBranch source;
  LoadedBranch quantized;
};

// The last sweep: rounds in model order, and carries the source's stream beside the quantized one.
class Rounder {
 public:
  Rounder(const Source& source, const RoundingPlan& plan, const Windows& statistics,
          const Method& method, const fs::path& work, TensorSink& sink, Progress& progress)
      : source_(source),
        plan_(plan),
        method_(method),
        model_{.architecture = source.architecture(), .weights = source, .type = fast_type()},
        tokens_({&statistics}),
        work_(work),
        sink_(sink),
        progress_(progress),
        upstream_(method.upstream && method.rounding == Rounding::Gptq) {}

  WeightErrors run() {
    round_embedding();
    walk(model_, Direction::Forward, "round", progress_,
         [&](const Block& block) { round_block(block); });
    round_head();
    return std::move(errors_);
  }

 private:
  // Rounds rows of `role` toward `target`, writes them, and returns them decoded.
  Tensor write(Role role, std::int64_t first, const Tensor& target, const EncodeOptions& options) {
    const Quantized rounded =
        encode_matrix(source_, role, plan_.codecs.at(role), elements(target), options);
    sink_.write_rows(role, first, rounded);
    Tensor decoded = at::empty_like(target);
    decode(rounded, elements(decoded));
    return decoded;
  }

  void note_error(Role role, const Tensor& weights, const Tensor& decoded, const Scaling& scaling) {
    errors_[role] += weight_error(elements(scaling.undo(weights)), elements(scaling.undo(decoded)));
  }

  void note_range(const std::string& what, float largest) {
    if (largest > kF16Max && !std::exchange(overflow_reported_, true)) {
      progress_.warn(fmt::format("{} reach {:.0f}, so serving in FP16 is unsafe", what, largest));
    }
  }

  void note_inputs(Role role, const StageSums& sums) {
    const std::string& name = source_.tensors().at(role).name;
    if (!sums.input_factor().informed()) {
      progress_.warn(
          fmt::format("calibration said nothing about {}, so it was rounded without "
                      "error feedback",
                      name));
    }
    if (sums.input_factor().informed() && sums.input_factor().strained()) {
      progress_.warn(fmt::format("the statistics of {} needed extra damping", name));
    }
    note_range("the inputs of " + name, sums.largest_input());
    sink_.write_input_range(role, sums.largest_input());
    tap_.roundings[role] = input_rounding_for(plan_.codecs.at(role).inputs, sums.largest_input());
  }

  void round_embedding() {
    const std::int64_t hidden = model_.architecture.hidden;
    const InputFactor factor(work_.load(Kept::Hessian, kEmbedding, {hidden, hidden}),
                             effective_tokens(work_.load(Kept::TokenWeights, kEmbedding)));
    stream_.quantized = at::empty({tokens_.size(), hidden});
    if (upstream_) stream_.source = model_.embed(tokens_.ids);
    const std::int64_t total = model_.architecture.vocabulary;
    progress_.step("round embedding", "row", 0, total);
    model_.for_each_slab(kEmbedding, [&](std::int64_t first, const Tensor& rows) {
      const Tensor decoded = write(kEmbedding, first, rows, factor.options(method_));
      note_error(kEmbedding, rows, decoded, {});
      const Tensor local = tokens_.ids - first;
      const Tensor here = local.ge(0).logical_and(local.lt(rows.size(0))).nonzero().squeeze(1);
      stream_.quantized.index_copy_(0, here, decoded.index_select(0, local.index_select(0, here)));
      progress_.step("round embedding", "row", first + rows.size(0), total);
    });
    stream_.quantized.mul_(model_.architecture.embedding_multiplier);
  }

  // Writes a norm, folded where measuring chose so, and applies it to both streams.
  std::pair<Pair, Tensor> apply_norm(Role role) {
    FoldedNorm norm{.weight = model_.read(role)};
    if (work_.has(Kept::Fold, role)) {
      norm = fold_norm(norm.weight, work_.load(Kept::Fold, role), sink_.float_type(role));
    }
    sink_.write_floats(role, elements(norm.weight));
    Pair normed{.quantized = normed_stream(model_, tokens_, stream_.quantized, norm.weight)};
    if (upstream_) normed.source = normed_stream(model_, tokens_, stream_.source, norm.weight);
    return {normed, norm.fold};
  }

  void round_block(const Block& block) {
    const auto [normed, fold] = apply_norm(block.norm);
    for (const Branch& branch : block.branches) {
      Parameters weights = read_parameters(model_, branch);
      auto scalings = fold_branch(model_.architecture, branch, fold, work_, weights);
      for (const auto& [role, values] : weights) {
        if (!is_matrix(role)) sink_.write_floats(role, elements(values));
      }
      const LoadedBranch loaded(model_, branch, weights);
      BranchWork work{.weights = std::move(weights),
                      .scalings = std::move(scalings),
                      .source = loaded,
                      .quantized = loaded};
      for (std::size_t stage = 0; stage + 1 < branch.stages.size(); ++stage) {
        round_inner_stage(work, stage, normed);
      }
      round_writer(work, normed);
      if (branch.mixer == Mixer::Attention) {
        sink_.write_cache_range(block.layer, tap_.largest_key, tap_.largest_value);
      }
      tap_ = {};
    }
    note_range(fmt::format("the outputs of layer {}", block.layer),
               largest_element(stream_.quantized));
  }

  void round_inner_stage(BranchWork& work, std::size_t index, const Pair& normed) {
    const Stage& stage = work.source.branch().stages[index];
    const Tensor weights = work_.load(Kept::TokenWeights, stage.readers.front());
    StageSums sums(source_.shape(stage.readers.front()).cols, upstream_);
    Tap untapped;
    for (const Batch& batch : tokens_.batches) {
      const Tensor x = upstream_ ? work.source.stage_input(index, batch.take(normed.source),
                                                           batch.length, untapped)
                                 : Tensor();
      sums.add(x,
               work.quantized.stage_input(index, batch.take(normed.quantized), batch.length, tap_),
               batch.take(weights));
    }
    sums.factor(effective_tokens(weights));
    round_stage(work, stage, sums);
  }

  // Also moves both streams past the branch.
  void round_writer(BranchWork& work, const Pair& normed) {
    const Branch& branch = work.source.branch();
    const Role writer = branch.writer();
    const double multiplier = model_.architecture.residual_multiplier;
    const Tensor weights = work_.load(Kept::TokenWeights, writer);
    StageSums sums(source_.shape(writer).cols, upstream_);
    Tap untapped;
    std::vector<Tensor> mixed;
    for (const Batch& batch : tokens_.batches) {
      const Tensor& z = mixed.emplace_back(
          work.quantized.mixed(batch.take(normed.quantized), batch.length, tap_));
      Tensor shortfall;
      if (upstream_) {
        const Tensor x = work.source.mixed(batch.take(normed.source), batch.length, untapped);
        const Tensor drift = batch.take(stream_.source) - batch.take(stream_.quantized);
        add_product(drift.div_(multiplier), x - z, work.source.get(writer).t());
        shortfall = drift.to(model_.type);
        batch.add(stream_.source, work.source.project(writer, x, untapped), multiplier);
      }
      sums.add_for_writer(shortfall, z, batch.take(weights));
    }
    sums.factor(effective_tokens(weights));
    round_stage(work, branch.stages.back(), sums);
    for (std::size_t i = 0; i < mixed.size(); ++i) {
      tokens_.batches[i].add(stream_.quantized, work.quantized.project(writer, mixed[i], tap_),
                             multiplier);
    }
  }

  [[nodiscard]] OutputFactor output_factor(Role role, const Tensor& row_fold) const {
    Tensor blocks =
        work_.load(Kept::OutputBlocks, role, {source_.shape(role).rows, -1}, at::kBFloat16)
            .to(at::kFloat);
    const std::int64_t size = blocks.size(1);
    // Rows divided by c have gradients c times as large.
    for (std::int64_t first = 0; row_fold.defined() && first < blocks.size(0); first += size) {
      const Tensor c = row_fold.slice(0, first, first + size);
      blocks.narrow(0, first, c.size(0)).narrow(1, 0, c.size(0)).mul_(at::outer(c, c));
    }
    return factor_outputs(blocks);
  }

  void round_stage(BranchWork& work, const Stage& stage, const StageSums& sums) {
    Parameters targets;
    for (const Role role : stage.readers) targets[role] = sums.corrected(work.weights.at(role));
    for (const Role role : stage.readers) {
      const Codec& codec = plan_.codecs.at(role);
      const Scaling& scaling = work.scalings.at(role);
      EncodeOptions options = sums.input_factor().options(method_);
      OutputFactor outputs;
      if (options.columns != nullptr && !codec.plain) {
        outputs = output_factor(role, scaling.rows);
        options.rows = &outputs.rows;
      }
      if (codec.scale == ScaleKind::E4m3) {
        for (const Role sharer : scale_sharers(plan_, role)) {
          options.largest = std::max(options.largest, largest_element(targets.at(sharer)));
        }
      }
      const Tensor decoded = write(role, 0, targets.at(role), options);
      note_error(role, work.weights.at(role), decoded, scaling);
      note_inputs(role, sums);
      work.quantized.set(role, decoded);
    }
  }

  void round_head() {
    const auto [normed, fold] = apply_norm(kFinalNorm);
    if (!source_.has(kHead)) return;
    const Tensor weights = work_.load(Kept::TokenWeights, kHead);
    StageSums sums(model_.architecture.hidden, upstream_);
    for (const Batch& batch : tokens_.batches) {
      sums.add(upstream_ ? batch.take(normed.source) : Tensor(), batch.take(normed.quantized),
               batch.take(weights));
    }
    sums.factor(effective_tokens(weights));
    const auto for_each_target = [&](const auto& body) {
      model_.for_each_slab(kHead, [&](std::int64_t first, const Tensor& rows) {
        if (fold.defined()) rows.mul_(fold);
        body(first, rows, sums.corrected(rows));
      });
    };
    EncodeOptions options = sums.input_factor().options(method_);
    if (plan_.codecs.at(kHead).scale == ScaleKind::E4m3) {
      for_each_target([&](std::int64_t, const Tensor&, const Tensor& target) {
        options.largest = std::max(options.largest, largest_element(target));
      });
    }
    const std::int64_t total = model_.architecture.vocabulary;
    progress_.step("round head", "row", 0, total);
    for_each_target([&](std::int64_t first, const Tensor& rows, const Tensor& target) {
      note_error(kHead, rows, write(kHead, first, target, options), {.columns = fold});
      progress_.step("round head", "row", first + rows.size(0), total);
    });
    note_inputs(kHead, sums);
  }

  const Source& source_;
  const RoundingPlan& plan_;
  const Method& method_;
  Model model_;
  Tokens tokens_;
  WorkFolder work_;
  TensorSink& sink_;
  Progress& progress_;
  bool upstream_;
  bool overflow_reported_ = false;
  Pair stream_;
  QuantizedTap tap_;
  WeightErrors errors_;
};

}  // namespace

WeightErrors round_calibrated(const Source& source, const RoundingPlan& plan,
                              const Windows& statistics, const Method& method, const fs::path& work,
                              TensorSink& sink, Progress& progress) {
  return Rounder(source, plan, statistics, method, work, sink, progress).run();
}

}  // namespace bitwright
