#include "traced/noise.h"

#include "base/random.h"
#include "measure/probe.h"
#include "round/rounded_inputs.h"
#include "round/row_counts.h"
#include "traced/statistics.h"

namespace bitwright {
namespace {

// Of the weights' energy. Rounding to three bits loses about as much.
constexpr double kLoss = 0.02;

Tensor random_signs(std::int64_t rows, std::int64_t cols, std::uint64_t key) {
  Tensor signs = at::empty({rows, cols});
  std::uint64_t place = 0;
  for (float& sign : elements(signs)) sign = keyed_bits({key, place++}) % 2 == 0 ? 1 : -1;
  return signs;
}

Tensor wide(const Tensor& x) { return to_host(x).to(at::kDouble); }

}  // namespace

Noise::Noise(const Lanes& lanes, const llama::Stage& stage, const llama::Use& use,
             const std::vector<Codec>& menu, const Method& method)
    : lanes_(lanes),
      stage_(stage),
      use_(use),
      menu_(menu),
      method_(method),
      holds_(menu.size(), true),
      energies_(at::zeros(std::ssize(menu) + 1, at::kDouble)) {}

std::uint64_t Noise::key(std::int64_t slice) const {
  return keyed_bits(
      {method_.seed, static_cast<std::uint64_t>(use_.output), static_cast<std::uint64_t>(slice)});
}

// Rows are drawn by their energy, so that a plain mean over them stands for the matrix.
Noise::Moved Noise::move(std::int64_t slice, const InputFactor& factor, Rows rows) {
  const Context& context = lanes_.context();
  std::vector<Tensor> parts;
  lanes_.for_each_slabs({&use_, 1}, slice, [&](std::span<const Slab> slabs) {
    parts.push_back(at::linalg_vector_norm(slabs.front().weights, 2, 1));
    rule_out_overflow(menu_, slabs.front().weights, {}, holds_);
  });
  const Tensor lengths = at::cat(parts);
  const Tensor picks = to_host(
      sample_rows(lengths.square(), probed_rows(method_, stage_.slices > 1), key(slice)).rows);
  parts.clear();
  for (const std::int64_t row : elements<std::int64_t>(picks))
    parts.push_back(read_rows(context, lanes_.weights(), use_.role, use_.first_of(slice) + row, 1));
  const Tensor sample = at::cat(parts);
  const RoundingErrors tried = try_codecs(menu_, sample, {}, factor.options(method_, menu_));
  for (std::size_t i = 0; i < menu_.size(); ++i) holds_[i] = holds_[i] && tried.holds[i];

  const Tensor errors =
      (tried.errors / at::linalg_vector_norm(sample, 2, 1, true)).nan_to_num(0, 0, 0);
  const Tensor losses = errors.square().sum(2).mean(1);  // by codec
  const Tensor scales =
      (kLoss / (losses.gt(0).sum() * sample.size(0) * losses)).sqrt().nan_to_num(0, 0, 0);
  const Tensor moved = product(lanes_.inputs(stage_, rows), errors.flatten(0, 1).t())
                           .unflatten(1, {std::ssize(menu_), -1});
  const Tensor energies = moved.square().sum(2).t().mv(row_weights(lanes_, stage_, rows));
  energies_.add_(
      wide(at::cat({energies / sample.size(0), (energies * scales.square()).sum(0, true)})),
      lengths.square().sum().item<double>());
  return {(moved * scales.unsqueeze(1)).flatten(1), lengths, sample};
}

// Their effect on the outputs is taken to cost as much, for its energy, as the noise does.
void Noise::count_input_errors(const Moved& moved, Rows rows) {
  const Tensor x = lanes_.inputs(stage_, rows);
  const Tensor weights = row_weights(lanes_, stage_, rows);
  const Tensor units =
      (moved.sample / at::linalg_vector_norm(moved.sample, 2, 1, true)).nan_to_num(0, 0, 0);
  std::map<InputKind, double> by_kind;
  for (std::size_t i = 0; i < menu_.size(); ++i) {
    const auto [known, is_new] = by_kind.try_emplace(menu_[i].inputs);
    if (is_new) {
      const Tensor energies =
          product(input_error({menu_[i].inputs}, x), units.t()).square().mean(1);
      known->second = ((energies * weights).sum() * moved.lengths.square().sum()).item<double>();
    }
    elements<double>(energies_)[i] += known->second;
  }
}

void Noise::add_to_product(std::int64_t slice, const InputFactor& factor, Rows rows,
                           std::int64_t shift) {
  const Moved moved = move(slice, factor, rows);
  count_input_errors(moved, rows);
  const Tensor mix =
      to_device(lanes_.context(), random_signs(moved.values.size(1), use_.rows, key(slice)));
  const Tensor outputs = lanes_.outputs(use_.output, rows, shift);
  add_product(outputs, moved.values, mix.mul_(moved.lengths));
  lanes_.put(use_.output, rows, shift, 0, outputs);
}

Tensor Noise::energies_at_head(const InputFactor& factor, Rows rows) {
  return move(0, factor, rows).values.square().sum(1);
}

// The noise is the error of the codec that loses most, at another scale.
void Noise::add_to_lookup(Rows rows, std::int64_t shift) {
  const Tensor values = lanes_.outputs(use_.output, rows, shift);
  lanes_.for_each_slabs({&use_, 1}, 0, [&](std::span<const Slab> slabs) {
    rule_out_overflow(menu_, slabs.front().weights, {}, holds_);
  });
  Tensor worst = at::zeros_like(values);
  double most = 0;
  for (std::size_t i = 0; i < menu_.size(); ++i) {
    const RoundingErrors tried = try_codecs({menu_[i]}, values, {}, {.search = true});
    holds_[i] = holds_[i] && tried.holds.front();
    const double energy = elements<double>(energies_)[i] =
        tried.errors.square().sum().item<double>();
    if (energy > most) worst = tried.errors[0];
    most = std::max(most, energy);
  }
  if (most == 0) return;
  const double energy = elements<double>(energies_).back() =
      kLoss * values.square().sum().item<double>();
  lanes_.put(use_.output, rows, shift, 0, values.add_(worst, std::sqrt(energy / most)));
}

// Noise that overflows the model tells only that the matrix matters greatly.
std::vector<double> Noise::damage(double kl) const {
  constexpr double kRuin = 10;
  const std::span energies = elements<double>(energies_);
  const double rate = energies.back() > 0 ? (kl < kRuin ? kl : kRuin) / energies.back() : 0;
  std::vector<double> costs(menu_.size(), std::numeric_limits<double>::infinity());
  for (std::size_t i = 0; i < costs.size(); ++i) {
    if (holds_[i]) costs[i] = rate * energies[i];
  }
  return costs;
}

}  // namespace bitwright
