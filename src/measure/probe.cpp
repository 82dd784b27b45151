#include "measure/probe.h"

#include "base/random.h"
#include "round/rounded_inputs.h"
#include "round/stage_sums.h"

namespace bitwright {
namespace {

// It holds any matrix, and its 13 levels are no format's, so a source seldom lies on them.
Codec yardstick() {
  return {.name = "yardstick",
          .bits = 4,
          .levels = {.low = -6, .high = 6},
          .group = 32,
          .scale_type = FloatType::F32};
}

}  // namespace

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

std::vector<RoundingErrors> try_codecs(std::span<const Tryout> tryouts, const Tensor& fold,
                                       const Ranks& ranks) {
  std::vector<Tensor> folded;
  std::vector<RoundJob> jobs;
  for (const auto& [menu, rows, options] : tryouts) {
    folded.push_back(fold.defined() ? rows * fold : rows);
    for (std::int64_t i = 0; i < std::ssize(menu); ++i) {
      if (ranks.own.has(i)) jobs.push_back({menu[i], folded.back(), options});
    }
  }
  std::vector<Tensor> values = rounded_values(jobs);
  auto next = values.begin();
  std::vector<RoundingErrors> results;
  for (const Tensor& rows : folded) {
    std::vector rounded(tryouts[results.size()].menu.size(), rows);
    std::vector<char> holds(rounded.size(), 0);
    for (std::int64_t i = 0; i < std::ssize(rounded); ++i) {
      const Tensor own = ranks.own.has(i) ? std::move(*next++) : Tensor();
      holds[i] = own.defined() ? 1 : 0;
      if (own.defined()) rounded[i] = own;
    }
    const Tensor errors = at::stack(rounded).sub_(rows);
    add_other_ranks(ranks, errors);
    ranks.merge(std::as_writable_bytes(std::span(holds)));
    if (fold.defined()) errors.div_(fold);
    results.push_back({.errors = errors, .holds = {holds.begin(), holds.end()}});
  }
  return results;
}

RoundingErrors try_codecs(const std::vector<Codec>& menu, const Tensor& rows, const Tensor& fold,
                          const EncodeOptions& options, const Ranks& ranks) {
  return try_codecs(std::array{Tryout{menu, rows, options}}, fold, ranks).front();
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

Probe::Probe(const Context& context, std::vector<Codec> menu, Tensor weights, RowSample many,
             RowSample few, float largest_input, std::int64_t sequences)
    : type_(fast_type(context.device)),
      menu_(std::move(menu)),
      weights_(std::move(weights)),
      many_(std::move(many)),
      few_(std::move(few)),
      sums_(at::zeros({sequences, many_.rows.size(0)}, on_device(context))),
      largest_input_(largest_input) {
  for (const Codec& codec : menu_) {
    if (codec.inputs != InputKind::Float)
      input_sums_[codec.inputs] = at::zeros(sequences, on_device(context));
  }
}

std::array<Tryout, 2> Probe::tryouts(const EncodeOptions& options) const {
  std::vector<Codec> all = menu_;
  all.push_back(yardstick());
  return {Tryout{{yardstick()}, weights_.index_select(0, many_.rows), options},
          Tryout{all, weights_.index_select(0, few_.rows), options}};
}

void Probe::take(RoundingErrors on_many, RoundingErrors on_few, const Tensor& fold) {
  const Tensor of_yardstick = std::move(on_many.errors);
  holds_ = std::move(on_few.holds);
  rule_out_overflow(menu_, weights_, fold, holds_);
  errors_.emplace(at::cat({of_yardstick[0], on_few.errors.flatten(0, 1)}), type_, Precision::Rough);
  squares_ = weights_.new_zeros({on_few.errors.size(0), on_few.errors.size(1)});
  weights_ = input_sums_.empty() ? Tensor() : weights_.to(type_);
}

void Probe::add(const Tensor& x, const Tensor& gradient, const Tensor& sequences) {
  const Tensor moved = Matrix::forward(x.contiguous(), {&*errors_, 1}).front();
  const auto at_rows = [&](const RowSample& sample) {
    return gradient.index_select(1, sample.rows).to(at::kFloat);
  };
  sums_.index_add_(0, sequences, at_rows(many_).mul_(moved.slice(1, 0, sums_.size(1))));
  const Tensor each = moved.slice(1, sums_.size(1)).unflatten(1, squares_.sizes()).to(at::kFloat);
  squares_.add_(each.mul_(at_rows(few_).unsqueeze(1)).square_().sum(0));
  if (input_sums_.empty()) return;
  const Tensor at_input = product(gradient, weights_, at::kFloat, Precision::Rough);
  const Tensor wide = x.to(at::kFloat);
  for (auto& [kind, sums] : input_sums_) {
    const Tensor miss = with_rounded_inputs(input_rounding_for(kind, largest_input_), wide) - wide;
    sums.index_add_(0, sequences, (miss * at_input).sum(1));
  }
}

std::vector<double> Probe::damage(const Ranks& ranks, double gain) const {
  const auto wide = [](const Tensor& x) { return to_host(x).to(at::kDouble); };
  const Tensor sums = at::cat({(wide(sums_).square() * wide(many_.weights)).sum().view(1),
                               (wide(squares_) * wide(few_.weights)).sum(1)});
  ranks.sum(elements<double>(sums));
  const double whole = elements<double>(sums).front();
  const std::span shares = elements<double>(sums).subspan(1);
  // Where the yardstick is exact, the sums by token must serve as they are.
  const double factor = gain * (shares.back() > 0 ? whole / shares.back() : 1) / ranks.count();
  std::vector<double> damage;
  for (std::size_t i = 0; i < menu_.size(); ++i) {
    double total = factor * shares[i];
    if (const auto found = input_sums_.find(menu_[i].inputs); found != input_sums_.end()) {
      total += found->second.square().sum().item<double>();
    }
    damage.push_back(holds_[i] ? total / 2 : std::numeric_limits<double>::infinity());
  }
  return damage;
}

}  // namespace bitwright
