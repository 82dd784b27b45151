#include "measure/probe.h"

#include <bit>

#include "base/random.h"
#include "round/rotated.h"
#include "round/round_tensor.h"
#include "round/rounded_inputs.h"
#include "round/stage_sums.h"

namespace bitwright {
namespace {

constexpr std::int64_t kInputStride = 8;

// Walsh functions, as [sequences, errors]. With these signs all sequences can share one sum for
// each error: in the mean square over errors, the terms that mix two sequences cancel.
Tensor walsh_signs(std::int64_t sequences, std::int64_t errors) {
  Tensor signs = at::empty({sequences, errors});
  std::uint64_t at = 0;
  for (float& sign : elements(signs)) {
    sign = std::popcount(at / errors & at % errors) % 2 == 0 ? 1 : -1;
    ++at;
  }
  return signs;
}

// Where G says nothing, as of an expert that no token has reached yet, all rows count alike.
Tensor informed(const Tensor& fisher) { return at::where(fisher.sum() > 0, fisher, 1); }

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

InputDamage::InputDamage(std::span<const Codec> menu, float largest_input)
    : largest_input_(largest_input) {
  for (const Codec& codec : menu) {
    const InputRounding rounding = input_rounding_for(codec, largest_input);
    const auto is_same = [&](const auto& entry) { return entry.first == rounding; };
    if (codec.inputs != InputKind::Float && std::ranges::none_of(sums_, is_same))
      sums_.emplace_back(rounding, Tensor());
  }
}

void InputDamage::add(const Tensor& x, const Tensor& at_input, double weight) {
  for (auto& [rounding, sum] : sums_) {
    // A rotation's errors are independent before it is undone.
    const auto& rotation = rounding.rotation;
    const auto stored = [&](const Tensor& rows) {
      return rotation ? rotated(*rotation, rows) : rows;
    };
    const Tensor own = input_error({rounding.kind, rounding.global_scale}, stored(x))
                           .mul_(stored(at_input))
                           .square_()
                           .sum() *
                       weight;
    sum = sum.defined() ? sum + own : own;
  }
}

double InputDamage::of(const Codec& codec) const {
  for (const auto& [rounding, sum] : sums_) {
    if (sum.defined() && rounding == input_rounding_for(codec, largest_input_))
      return sum.item<double>();
  }
  return 0;
}

Probe::Probe(const Context& context, std::vector<Codec> menu, Tensor weights, Matrix matrix,
             const Tensor& fisher, std::int64_t rows, std::uint64_t key, float largest_input,
             std::int64_t sequences)
    : type_(fast_type(context.device)),
      menu_(std::move(menu)),
      weights_(std::move(weights)),
      matrix_(std::move(matrix)),
      lengths_(at::linalg_vector_norm(weights_, 2, 1)),
      sample_(sample_rows(informed(fisher) * lengths_.square(), rows, key)),
      signs_(to_device(context, walsh_signs(sequences, std::ssize(menu_) * sample_.rows.size(0)))
                 .to(type_)),
      sums_(weights_.new_zeros({weights_.size(0), signs_.size(1)})),
      energies_(weights_.new_zeros(signs_.size(1))),
      inputs_(menu_, largest_input) {
  const Tensor shares = sample_.weights * picked(informed(fisher), sample_.rows);
  sample_.weights =
      (shares / (shares * picked(lengths_, sample_.rows).square()).sum()).nan_to_num_(0, 0);
}

Tryout Probe::tryout(const EncodeOptions& options) const {
  return {menu_, weights_.index_select(0, sample_.rows), options};
}

void Probe::take(RoundingErrors tried, const Tensor& fold) {
  holds_ = std::move(tried.holds);
  rule_out_overflow(menu_, weights_, fold, holds_);
  errors_.emplace(tried.errors.flatten(0, 1), type_, Precision::Rough);
  weights_.reset();
}

void Probe::add(const Tensor& x, const Tensor& gradient, const Tensor& energy,
                const Tensor& sequences) {
  const Tensor moved = Matrix::forward(x.contiguous(), {&errors_.value(), 1}).front();
  energies_.add_(weighted(moved, energy).to(at::kFloat).square_().sum(0));
  add_product(sums_, gradient.t(), moved.mul_(signs_.index_select(0, sequences)), Precision::Rough);
  if (inputs_.empty()) return;
  // Some tokens are enough. Each counts as its `energy` does, which is capped.
  const auto some = [&](const Tensor& all) {
    return all.slice(0, x.size(0) > kInputStride ? kInputStride / 2 : 0, x.size(0), kInputStride)
        .contiguous();
  };
  const Tensor own = some(gradient);
  const Tensor shares = some(energy) / own.to(at::kFloat).square().sum(1).clamp_min_(1e-30);
  inputs_.add(some(x), matrix_.backward(weighted(own, shares)),
              static_cast<double>(x.size(0)) / static_cast<double>(own.size(0)));
}

std::vector<double> Probe::damage(const Ranks& ranks, double gain) const {
  const auto wide = [](const Tensor& x) { return to_host(x).to(at::kDouble); };
  const Tensor sums =
      at::stack({wide(sums_ * lengths_.unsqueeze(1)).square_().sum(0), wide(energies_)});
  ranks.sum(elements<double>(sums));
  // An exact row has no error to try.
  const auto for_unit_energy = (sums[0] / sums[1]).masked_select(sums[1] > 0).mean().item<double>();
  const Tensor energies = sums[1].view({std::ssize(menu_), -1}).mv(wide(sample_.weights));
  std::vector<double> damage;
  for (std::size_t i = 0; i < menu_.size(); ++i) {
    const double energy = elements<double>(energies)[i];
    const double total =
        inputs_.of(menu_[i]) + (energy == 0 ? 0 : gain * for_unit_energy * energy / ranks.count());
    damage.push_back(holds_[i] ? total / 2 : std::numeric_limits<double>::infinity());
  }
  return damage;
}

}  // namespace bitwright
