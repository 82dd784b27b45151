#include "measure/probe.h"

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "model/matmul.h"
#include "round/rounded_inputs.h"
#include "round/stage_sums.h"

namespace bitwright {

RowSample sample_rows(const Tensor& importance, std::int64_t count, std::uint64_t key) {
  const std::int64_t size = importance.size(0);
  if (count >= size)
    return {.rows = at::arange(size, importance.options().dtype(at::kLong)),
            .weights = importance.new_ones(size)};
  const Tensor wide = to_host(importance).to(at::kDouble);
  const Tensor share = (wide / wide.sum()).nan_to_num(0, 0) * 0.9 + 0.1 / size;
  // Rows that are certain to be drawn leave more draws for the rest.
  Tensor chance = share;
  for (int i = 0; i < 8; ++i)
    chance = (chance * (count / chance.sum().item<double>())).clamp_max(1);
  const Tensor after = chance.cumsum(0) + keyed_uniform({key});
  const Tensor rows = after.floor().gt((after - chance).floor()).nonzero().squeeze(1);
  return {.rows = rows.to(importance.device()),
          .weights = chance.index_select(0, rows).reciprocal().to(importance.options())};
}

RoundingErrors try_codecs(const std::vector<Codec>& menu, const Tensor& rows, const Tensor& fold,
                          const EncodeOptions& options, const Ranks& ranks) {
  const Tensor folded = fold.defined() ? rows * fold : rows;
  const Tensor errors = folded.unsqueeze(0).repeat({std::ssize(menu), 1, 1});
  std::vector<char> holds(menu.size(), 0);
  const auto try_one = [&](std::int64_t i) {
    if (!ranks.own.has(i)) return;
    holds[i] = 1;
    try {
      errors[i].copy_(rounded_values(menu[i], folded, options));
    } catch (const InputError&) {
      holds[i] = 0;
    }
  };
  if (rows.is_cpu()) {
    parallel_for(std::ssize(menu), try_one);
  } else {
    for (std::int64_t i = 0; i < std::ssize(menu); ++i) try_one(i);
  }
  errors.sub_(folded);
  add_other_ranks(ranks, errors);
  ranks.merge(std::as_writable_bytes(std::span(holds)));
  if (fold.defined()) errors.div_(fold);
  return {.errors = errors, .holds = {holds.begin(), holds.end()}};
}

void rule_out_overflow(const std::vector<Codec>& menu, const Tensor& weights, const Tensor& fold,
                       std::vector<bool>& holds) {
  // The margin covers what a fold of rows and the upstream correction may add.
  constexpr float kMargin = 32;
  if (largest_element(weights) * kMargin < kF16Max) return;
  const Tensor loudest = weights.index_select(0, weights.abs().amax(1).argmax().view({1}));
  const RoundingErrors tried = try_codecs(menu, loudest * kMargin, fold, {});
  for (std::size_t i = 0; i < menu.size(); ++i) holds[i] = holds[i] && tried.holds[i];
}

Probe::Probe(const Context& context, std::vector<Codec> menu, const Tensor& weights,
             RowSample sample, const Tensor& fold, const EncodeOptions& options,
             float largest_input, std::int64_t sequences)
    : menu_(std::move(menu)),
      sample_(std::move(sample)),
      tried_(
          try_codecs(menu_, weights.index_select(0, sample_.rows), fold, options, context.ranks)),
      sums_(at::zeros({sequences, std::ssize(menu_), sample_.rows.size(0)}, on_device(context))),
      largest_input_(largest_input) {
  rule_out_overflow(menu_, weights, fold, tried_.holds);
  tried_.errors = tried_.errors.flatten(0, 1).to(fast_type(context.device));
  for (const Codec& codec : menu_) {
    if (codec.inputs != InputKind::Float)
      input_sums_[codec.inputs] = at::zeros(sequences, on_device(context));
  }
  if (!input_sums_.empty()) weights_ = weights.to(fast_type(context.device));
}

void Probe::add(const Tensor& x, const Tensor& gradient, const Tensor& sequences) {
  const Tensor moved = product(x, tried_.errors.t(), at::kFloat, Precision::Rough)
                           .view({x.size(0), sums_.size(1), -1});
  const Tensor picked = gradient.index_select(1, sample_.rows).to(at::kFloat);
  sums_.index_add_(0, sequences, moved.mul_(picked.unsqueeze(1)));
  if (input_sums_.empty()) return;
  const Tensor at_input = product(gradient, weights_, at::kFloat, Precision::Rough);
  const Tensor wide = x.to(at::kFloat);
  for (auto& [kind, sums] : input_sums_) {
    const Tensor miss = with_rounded_inputs(input_rounding_for(kind, largest_input_), wide) - wide;
    sums.index_add_(0, sequences, (miss * at_input).sum(1));
  }
}

std::vector<double> Probe::damage(double gain) const {
  const Tensor of_weights = (sums_.to(at::kDouble).square().sum(0) * sample_.weights).sum(1) * gain;
  std::vector<double> damage;
  for (std::size_t i = 0; i < menu_.size(); ++i) {
    auto total = of_weights[static_cast<std::int64_t>(i)].item<double>();
    if (const auto found = input_sums_.find(menu_[i].inputs); found != input_sums_.end()) {
      total += found->second.square().sum().item<double>();
    }
    damage.push_back(tried_.holds[i] ? total / 2 : std::numeric_limits<double>::infinity());
  }
  return damage;
}

}  // namespace bitwright
