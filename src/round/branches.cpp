#include "round/expert_errors.h"
#include "round/row_counts.h"
#include "round/sweep.h"

namespace bitwright {
namespace {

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

// One batch at the source's writer. The input is undefined where nothing needs it.
struct Followed {
  Tensor input;
  Tensor output;
};

// What all sizes share of a branch, in the folded basis.
struct SourceBranch {
  Parameters weights;
  std::map<Role, Scaling> scalings;
  LoadedBranch loaded;
  std::vector<Followed> followed;  // by batch, from the first size for the later ones
};

// A branch at one size.
struct BranchWork {
  SourceBranch& source;
  LoadedBranch quantized;
  std::vector<Batch> batches;
  QuantizedTap tap;
  ExpertSample sample;
  std::vector<Tensor> mixed;  // the writer's input, by batch

  [[nodiscard]] const Branch& branch() const { return quantized.branch(); }
};

// Takes branches through their stages at one size: each one's sums, and then all their matrices.
class SizeRounder {
 public:
  SizeRounder(Sweep& sweep, const PathWork& path, std::size_t size)
      : sweep_(sweep),
        path_(path),
        size_(sweep.sizes[size]),
        input_(path.sizes[size]),
        last_(size + 1 == sweep.sizes.size()) {}

  void run(std::span<SourceBranch> sources) {
    works_.reserve(sources.size());
    for (SourceBranch& source : sources) start(source);
    const std::size_t stages = works_.front().branch().stages.size();
    for (std::size_t stage = 0; stage < stages; ++stage) {
      std::deque<StageSums> sums;
      std::vector<AimedMatrix> matrices;
      for (BranchWork& work : works_) {
        sums.push_back(stage + 1 < stages ? sum_inner_stage(work, stage) : sum_writer(work));
        aim(work, stage, sums.back(), matrices);
      }
      round_stage(matrices);
    }
    for (BranchWork& work : works_) finish(work);
  }

 private:
  void start(SourceBranch& source) {
    const Branch& branch = source.loaded.branch();
    for (const auto& [role, values] : source.weights) {
      if (!is_matrix(role)) size_.rounder.write_floats(role, values);
    }
    works_.push_back({source, source.loaded, input_.routing->batches(branch)});
    if (branch.expert < 0) return;
    std::int64_t own = 0;
    for (const Batch& batch : works_.back().batches)
      own += batch.gives_statistics() ? batch.count : 0;
    std::int64_t& count = size_.experts[branch.layer].tokens.emplace_back();
    for (const std::int64_t part : sweep_.ranks().gather(own)) count += part;
  }

  // A batch's rows that must outlast it.
  [[nodiscard]] Tensor kept(const Tensor& rows) const {
    const Context& context = sweep_.context();
    if (!rows.defined() || !(context.spill || context.spills_to_host)) return rows;
    return token_zeros(context, rows.sizes(), rows.scalar_type()).copy_(rows);
  }

  StageSums sum_inner_stage(BranchWork& work, std::size_t index) {
    const Role reader = work.branch().stages[index].readers.front();
    const bool routed = reader.expert >= 0;
    const Tensor weights = sweep_.work.load(Kept::TokenWeights, reader);
    const bool corrects = sweep_.upstream() && !routed;
    StageSums sums(sweep_.context(), model_.weights.shape(reader).cols, corrects);
    Tap untapped;
    for (const Batch& batch : work.batches) {
      if (!batch.gives_statistics() && !routed) continue;
      const Tensor z =
          work.quantized.stage_input(index, batch.take(input_.normed), batch.length, work.tap);
      if (routed) work.sample.offer(batch, z);
      if (!batch.gives_statistics()) continue;
      const Tensor x = corrects
                           ? work.source.loaded.stage_input(index, batch.take(path_.source.normed),
                                                            batch.length, untapped)
                           : z;
      sums.add(x, z, batch.take_weights(weights));
    }
    sums.factor(effective_tokens(sweep_.ranks(), weights), routed ? input_.pooled : Tensor());
    return sums;
  }

  Followed follow_source(SourceBranch& source, const Batch& batch, std::size_t index) {
    if (index < source.followed.size()) return source.followed[index];
    const Role writer = source.loaded.branch().writer();
    Followed found;
    if (batch.gives_statistics() && sweep_.work.has(Kept::Output, writer)) {
      found.output = sweep_.work.load_rows(Kept::Output, writer, batch.first,
                                           {batch.count, model_.architecture.hidden}, model_.type);
    } else {
      Tap untapped;
      const Tensor x =
          mix(source.loaded, path_.source.normed, sweep_.source.sides, batch, untapped);
      found.output = source.loaded.project(writer, x, untapped);
      if (!takes_drift(writer, path_.sum_is_stream)) found.input = x;
    }
    if (!last_) source.followed.push_back({kept(found.input), kept(found.output)});
    return found;
  }

  // What the writer's output on z lacks of the source's `output` and of the drift.
  [[nodiscard]] Tensor shortfall(const BranchWork& work, const Batch& batch, const Tensor& z,
                                 const Tensor& output) const {
    Tap untapped;
    const Tensor lack = batch.take(sweep_.source.values) - batch.take(size_.stream.values);
    lack.div_(model_.architecture.residual_multiplier);
    add_multiple(lack, 1, output);
    add_multiple(lack, -1, work.source.loaded.project(work.branch().writer(), z, untapped));
    return lack.to(model_.type);
  }

  // The last size also adds the source's output to its sum.
  StageSums sum_writer(BranchWork& work) {
    const Role writer = work.branch().writer();
    const Tensor weights = sweep_.work.load(Kept::TokenWeights, writer);
    StageSums sums(sweep_.context(), model_.weights.shape(writer).cols, sweep_.upstream());
    for (const Batch& batch : work.batches) {
      const Tensor z = mix(work.quantized, input_.normed, size_.stream.sides, batch, work.tap);
      const auto [x, output] =
          sweep_.upstream() ? follow_source(work.source, batch, work.mixed.size()) : Followed{z};
      work.mixed.push_back(kept(z));
      if (writer.expert >= 0) work.sample.offer(batch, z);
      if (batch.gives_statistics() && x.defined()) {
        sums.add(x, z, batch.take_weights(weights));
      } else if (batch.gives_statistics()) {
        sums.add_for_writer(shortfall(work, batch, z, output), z, batch.take_weights(weights));
      }
      if (output.defined() && last_)
        batch.add_output(path_.source.sum, output, model_.architecture.residual_multiplier);
    }
    work.quantized.release();
    work.source.loaded.release();
    sums.factor(effective_tokens(sweep_.ranks(), weights));
    return sums;
  }

  void aim(const BranchWork& work, std::size_t stage, const StageSums& sums,
           std::vector<AimedMatrix>& matrices) const {
    const Branch& branch = work.branch();
    const bool pooled = branch.expert >= 0 && stage + 1 < branch.stages.size();
    const Correction correction = pooled ? input_.correction : sums.correction();
    for (const Role role : branch.stages[stage].readers) {
      const Tensor& weights = work.source.weights.at(role);
      matrices.push_back(
          {{role, weights, correction.apply(weights), work.source.scalings.at(role)}, &sums});
    }
  }

  void round_stage(const std::vector<AimedMatrix>& matrices) {
    size_.rounder.write_matrices(matrices, [&](std::size_t index, const Tensor& decoded) {
      const AimedMatrix& matrix = matrices[index];
      const Role role = matrix.role;
      BranchWork& work = works_[index / (matrices.size() / works_.size())];
      work.tap.roundings[role] = size_.rounder.note_inputs(role, *matrix.sums);
      work.quantized.set(role, decoded);
      if (role.expert < 0 || !sweep_.ranks().leads()) return;
      ExpertLayerReport& report = size_.experts[role.layer];
      const auto side = role.kind == Kind::Down ? &ExpertText::down : &ExpertText::gate_up;
      work.sample.compare(size_.plan.codecs.at(role), matrix.target, matrix.scaling.columns,
                          decoded, report.calibration.*side, report.held_out.*side);
    });
    for (BranchWork& work : works_) work.sample = {};
  }

  void finish(BranchWork& work) {
    const Branch& branch = work.branch();
    for (std::size_t i = 0; i < work.mixed.size(); ++i) {
      work.batches[i].add_output(input_.sum,
                                 work.quantized.project(branch.writer(), work.mixed[i], work.tap),
                                 model_.architecture.residual_multiplier);
    }
    if (!std::holds_alternative<Attention>(branch.mixer) || branch.takes) return;
    const float largest_key = sweep_.ranks().largest(work.tap.largest_key);
    size_.sink.write_cache_range(branch.layer, largest_key,
                                 sweep_.ranks().largest(work.tap.largest_value));
  }

  Sweep& sweep_;
  const Model& model_ = sweep_.model;
  const PathWork& path_;
  SweptSize& size_;
  const PathInput& input_;
  bool last_;
  std::vector<BranchWork> works_;
};

}  // namespace

// Each thread should find four blocks of rows. Ranks must agree, whatever their threads.
std::int64_t experts_at_once(const Context& context, const Architecture& architecture,
                             std::int64_t weights) {
  constexpr std::int64_t kMostExperts = 16;
  constexpr std::int64_t kMostWeights = 1 << 27;
  const std::int64_t threads = context.ranks.count() > 1 ? 16 : context.threads;
  const std::int64_t wanted =
      context.device.is_gpu() ? kMostExperts : 4 * threads * kExpertRowBlock / architecture.hidden;
  return std::clamp<std::int64_t>(std::min(wanted, kMostWeights / weights), 1, kMostExperts);
}

void round_branches(Sweep& sweep, const PathWork& path, std::span<const Branch> branches) {
  std::vector<SourceBranch> sources;
  sources.reserve(branches.size());
  for (const Branch& branch : branches) {
    Parameters weights = read_parameters(sweep.model, branch);
    auto scalings = fold_branch(branch, path.fold, sweep.work, weights);
    const LoadedBranch loaded(sweep.model, branch, weights);
    sources.push_back({std::move(weights), std::move(scalings), loaded});
  }
  for (std::size_t size = 0; size < sweep.sizes.size(); ++size)
    SizeRounder(sweep, path, size).run(sources);
}

}  // namespace bitwright
