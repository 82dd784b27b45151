#include "measure/stage_measure.h"

#include "base/parallel.h"
#include "base/random.h"
#include "round/fold.h"
#include "round/row_counts.h"
#include "round/stage_sums.h"

namespace bitwright {
namespace {

constexpr std::size_t kExpertsForFold = 4;

// The first token of a sequence can carry thousands of times the gradient of any other. So the
// heaviest tokens of a batch are capped, and a token counts as a power of its weight, which
// lets more of them speak.
constexpr std::int64_t kTokensForEachCapped = 100;
constexpr double kOutputTempering = 0.75;

Tensor token_energies(const Tensor& x) {
  return at::linalg_vector_norm(x, 2, 1).to(at::kFloat).square();
}

Tensor cap_heaviest(const Tensor& energies, const Batch& batch, const Ranks& ranks) {
  // Ranks split an expert's tokens, so each caps one as soon as one process would.
  const std::int64_t least =
      batch.count > 1 && batch.count * ranks.count() >= kTokensForEachCapped ? 1 : 0;
  const std::int64_t capped = std::max(least, batch.count / kTokensForEachCapped);
  return energies.clamp_max(std::get<0>(energies.topk(capped + 1))[-1]);
}

// A weight above the usual counts by its root. A light one is not raised, since it may be a token
// with a massive stream, whose drift would then rule the upstream correction.
void temper(const Tensor& weights) {
  const Tensor usual = weights.sqrt().sum().square_() / weights.gt(0).sum().clamp_min(1).square();
  weights.copy_(at::minimum(weights * 2, (weights * usual).sqrt_()));
}

// Only the lower half of each block is summed on the CPU.
void add_output_blocks(const Tensor& blocks, const Tensor& gradient) {
  const std::int64_t size = blocks.size(1);
  const std::int64_t whole = blocks.is_cpu() ? 0 : blocks.size(0) / size * size;
  if (whole > 0) {
    const Tensor parts = gradient.slice(1, 0, whole).unflatten(1, {-1, size}).transpose(0, 1);
    blocks.slice(0, 0, whole).add_(at::bmm(parts.mT(), parts).flatten(0, 1));
  }
  parallel_for_runs(blocks.size(0) - whole, size, [&](std::int64_t first, std::int64_t end) {
    const Tensor part = gradient.slice(1, whole + first, whole + end);
    add_lower_product(blocks.slice(0, whole + first, whole + end).narrow(1, 0, end - first),
                      part.t(), part, Precision::Rough);
  });
}

Tensor diagonal_of(const Tensor& blocks) {
  return blocks
      .gather(1, at::arange(blocks.size(0), blocks.options().dtype(at::kLong))
                     .remainder(blocks.size(1))
                     .unsqueeze(1))
      .squeeze(1);
}

std::uint64_t sample_key(std::uint64_t seed, Role role) {
  for (const char c : to_string(role)) seed = keyed_bits({seed, static_cast<std::uint64_t>(c)});
  return seed;
}

// The gate and up matrices of a few of a path's experts.
std::vector<Tensor> some_experts(const Model& model, const Path& path) {
  std::vector<Tensor> readers;
  const std::vector<Branch> branches = path.branches(model.weights);
  const std::size_t step = (branches.size() + kExpertsForFold - 1) / kExpertsForFold;
  for (std::size_t i = 0; i < branches.size(); i += step) {
    for (const Role role : branches[i].stages.front().readers) readers.push_back(model.read(role));
  }
  return readers;
}

}  // namespace

FoldedInput pool_input(const Measurement& measurement, const Path& path, const Tensor& normed,
                       const Tensor& gradient) {
  if (!path.experts) return {};
  const Tensor weights = token_lengths(gradient.narrow(0, 0, measurement.statistics_tokens()));
  measurement.work.save(Kept::TokenWeights, path.router(), weights);
  Gram gram(measurement.context(), normed.size(1));
  measurement.add_part(gram, Part::Fitted, normed, weights);
  const Tensor hessian = gram.take();
  const double tokens = measurement.fitted_tokens(weights);
  Tensor fold;
  if (measurement.folds() && measurement.norms_fold && path.norm) {
    fold = choose_fold(InputFactor(hessian.clone(), tokens).pivots(),
                       some_experts(measurement.model, path));
    measurement.keep_fold(*path.norm, fold, hessian);
  }
  return {.fold = fold, .factor = std::make_shared<InputFactor>(hessian, tokens)};
}

StageMeasure::StageMeasure(Measurement& measurement, const Stage& stage,
                           std::optional<Role> producer, FoldedInput pooled)
    : measurement_(measurement),
      stage_(stage),
      producer_(producer),
      input_(std::move(pooled)),
      hessian_(measurement.context(),
               input_.factor ? 0 : measurement.model.weights.shape(stage.readers.front()).cols),
      token_weights_(at::zeros(measurement.statistics_tokens(), on_device(measurement.context()))) {
  for (const Role role : stage.readers) {
    const std::int64_t rows = measurement.model.weights.shape(role).rows;
    const std::int64_t wanted = row_block(measurement.method, role.expert >= 0);
    output_blocks_.push_back(
        at::zeros({rows, output_block_size(rows, wanted)}, on_device(measurement.context())));
  }
}

void StageMeasure::add_statistics(const StageTrace& trace, const Batch& batch) {
  const Tensor weights = token_weights_.new_zeros(trace.input.size(0));
  for (std::size_t i = 0; i < output_blocks_.size(); ++i) {
    const Tensor energy = token_energies(trace.gradients[i]);
    const Tensor capped = cap_heaviest(energy, batch, measurement_.ranks());
    weights.add_(capped);
    const Tensor tempering = capped.pow(kOutputTempering) / energy.clamp_min(1e-30);
    add_output_blocks(output_blocks_[i], weighted(trace.gradients[i], tempering));
  }
  temper(weights);
  batch.add(token_weights_, weights);
  if (batch.part != Part::Fitted) return;
  if (!input_.factor) hessian_.add(weighted(trace.input, weights));
  largest_input_ = std::max(largest_input_, largest_element(trace.input));
}

Tensor StageMeasure::choose_stage_fold(const Tensor& hessian, const Parameters& weights) const {
  std::vector<Tensor> readers;
  readers.reserve(stage_.readers.size());
  for (const Role role : stage_.readers) readers.push_back(weights.at(role));
  const InputFactor unfolded(hessian.clone(), measurement_.fitted_tokens(token_weights_));
  const Tensor fold = choose_fold(unfolded.pivots(), readers);
  return stage_.heads > 0 ? share_between_heads(fold, stage_) : fold;
}

void StageMeasure::take_input_statistics(const Parameters& weights) {
  const Tensor hessian = hessian_.take();
  if (producer_ && measurement_.folds()) {
    input_.fold = choose_stage_fold(hessian, weights);
    measurement_.keep_fold(*producer_, input_.fold, hessian);
  }
  std::vector<Codec> compared;
  for (const Role role : stage_.readers) {
    if (const auto menu = measurement_.menus.find(role); menu != measurement_.menus.end())
      compared.insert(compared.end(), menu->second.begin(), menu->second.end());
  }
  if (compared.empty()) return;
  input_.factor =
      std::make_shared<InputFactor>(hessian, measurement_.fitted_tokens(token_weights_), compared);
}

void StageMeasure::prepare(const Parameters& weights, const LoadedBranch& loaded) {
  const Method& method = measurement_.method;
  largest_input_ = measurement_.ranks().largest(largest_input_);
  if (!input_.factor) take_input_statistics(weights);
  std::vector<Tryout> tryouts;
  for (std::size_t i = 0; i < stage_.readers.size(); ++i) {
    const Role role = stage_.readers[i];
    const auto menu = measurement_.menus.find(role);
    if (menu == measurement_.menus.end()) continue;
    const Tensor importance = diagonal_of(output_blocks_[i]);
    add_other_ranks(measurement_.ranks(), importance);
    const auto [probe, added] = probes_.try_emplace(
        i, measurement_.context(), menu->second, weights.at(role), loaded.matrix(role), importance,
        probed_rows(method, role.expert >= 0), sample_key(method.seed, role), largest_input_,
        measurement_.sequences());
    tryouts.push_back(probe->second.tryout(input_.factor->options(method, menu->second)));
  }
  std::vector<RoundingErrors> tried = try_codecs(tryouts, input_.fold, measurement_.ranks());
  auto next = tried.begin();
  for (auto& [reader, probe] : probes_) probe.take(std::move(*next++), input_.fold);
  input_ = {};
}

void StageMeasure::add_scores(const StageTrace& trace, const Batch& batch) {
  for (auto& [reader, probe] : probes_) {
    const Tensor& gradient = trace.gradients[reader];
    const Tensor energy = cap_heaviest(token_energies(gradient), batch, measurement_.ranks());
    probe.add(trace.input, gradient, energy, batch.take(measurement_.tokens.sequences));
  }
}

void StageMeasure::finish() {
  measurement_.work.save(Kept::TokenWeights, stage_.readers.front(), token_weights_);
  const double tokens = effective_tokens(measurement_.ranks(), token_weights_);
  const bool feeds_back = measurement_.method.rounding == Rounding::Gptq;
  for (std::size_t i = 0; i < stage_.readers.size(); ++i) {
    const Tensor blocks = std::move(output_blocks_[i]);
    add_other_ranks(measurement_.ranks(), blocks);
    measurement_.work.save(Kept::OutputBlocks, stage_.readers[i], blocks, at::kBFloat16);
    if (!probes_.contains(i)) continue;
    measurement_.damage[stage_.readers[i]] = probes_.at(i).damage(
        measurement_.ranks(), feeds_back ? factor_outputs(blocks, tokens).gain : 1);
  }
}

}  // namespace bitwright
