#include "round/stage_sums.h"

#include "model/tokens.h"

namespace bitwright {

namespace {

// The whole least-squares fix would also fit the noise of the calibration text, most of all in the
// weak directions of H, which the ridge holds back.
constexpr double kCorrectionStrength = 0.7;
constexpr double kRidge = 3;  // times channels / tokens

// Each rank solves for some of the rows.
Tensor solve_among(const Ranks& ranks, const InputFactor& factor, const Tensor& rows,
                   double ridge) {
  const auto [index, count] = ranks.own;
  if (count == 1) return factor.solve(rows, ridge);
  const std::int64_t first = ranks.own.first_of(rows.size(0));
  const Tensor own = rows.slice(0, first, Share{index + 1, count}.first_of(rows.size(0)));
  const Tensor solved = factor.solve(own.clone(), ridge);
  rows.zero_();
  own.copy_(solved);
  add_other_ranks(ranks, rows);
  return rows;
}

/// Mixes `pooled` into an expert's H, as if it were worth a number of tokens that is fixed by the
/// width, so that cold experts lean on it with no cliff. Returns the tokens that H is then worth.
double shrink_toward(const Tensor& pooled, const Tensor& hessian, double tokens) {
  const double prior_tokens = 0.25 * static_cast<double>(hessian.size(0));
  const auto scale = (hessian.trace() / pooled.trace()).item<double>();
  hessian.add_(pooled, scale > 0 && tokens > 0 ? scale * prior_tokens / tokens : 1);
  return tokens + prior_tokens;
}

}  // namespace

float reach_of(const Tensor& x, float largest) {
  constexpr std::int64_t kBlock = 32;
  if (2 * kBlock * largest < kF16Max || x.size(1) % kBlock != 0) return largest;
  const Tensor halves = x.reshape({-1, 2, kBlock / 2}).sum(2, /*keepdim=*/false, at::kFloat);
  return std::max({largest, largest_element(halves), largest_element(halves.sum(1))});
}

float largest_of_tokens(const Ranks& ranks, const Tensor& all) {
  float largest = 0;
  for_each_stretch(all, [&](const Tensor& rows, std::int64_t) {
    largest = std::max(largest, largest_element(rows));
  });
  return ranks.largest(largest);
}

void StageSums::accumulate(const Tensor& miss, const Tensor& z, const Tensor& weights) {
  const float largest = largest_element(z);
  largest_ = std::max(largest_, largest);
  reach_ = std::max(reach_, reach_of(z, largest));
  const Tensor scaled = weighted(z, weights);
  hessian_.add(scaled);
  if (!correct_) return;
  if (!cross_.defined()) cross_ = at::zeros({miss.size(1), z.size(1)}, on_device(context_));
  add_product(cross_, weighted(miss, weights).t(), scaled, Precision::Rough);
}

void StageSums::add(const Tensor& x, const Tensor& z, const Tensor& weights) {
  accumulate(correct_ ? x - z : Tensor(), z, weights);
}

void StageSums::add_for_writer(const Tensor& shortfall, const Tensor& z, const Tensor& weights) {
  writer_ = true;
  accumulate(shortfall, z, weights);
}

Tensor StageSums::hessian() {
  Tensor copy = hessian_.whole().clone();
  add_other_ranks(context_.ranks, copy);
  return copy;
}

void StageSums::factor(double tokens, const Tensor& pooled) {
  const Ranks& ranks = context_.ranks;
  tokens_ = tokens;
  largest_ = ranks.largest(largest_);
  reach_ = ranks.largest(reach_);
  Tensor hessian = hessian_.take();
  const std::int64_t width = hessian.size(0);
  if (pooled.defined()) tokens = shrink_toward(pooled, hessian, tokens);
  factor_ = std::make_unique<InputFactor>(std::move(hessian), tokens);
  if (ranks.all(!cross_.defined())) return;
  // An expert may have had tokens on other ranks alone.
  if (!cross_.defined()) cross_ = at::zeros({width, width}, on_device(context_));
  add_other_ranks(ranks, cross_);
  const double ridge = kRidge * static_cast<double>(width) / std::max(tokens, 1.0);
  cross_ = solve_among(ranks, *factor_, cross_, ridge).mul_(kCorrectionStrength);
  if (!factor_->informed() || !std::isfinite(cross_.sum().item<float>())) cross_.reset();
}

Tensor Correction::apply(const Tensor& weights) const {
  if (!matrix.defined()) return weights;
  if (of_outputs) return weights + matrix;
  const auto narrowed = [&](const Tensor& x) {
    return x.is_cpu() && multiplies_as_integers() ? x : x.to(type);
  };
  return product(narrowed(weights), narrowed(matrix), at::kFloat, Precision::Rough).add_(weights);
}

}  // namespace bitwright
