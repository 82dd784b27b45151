#include "round/damping.h"

#include "base/random.h"
#include "model/matmul.h"

namespace bitwright {
namespace {

constexpr double kPriorTokens = 16;  // the worth of the guess that all channels are alike

// Each channel's variance, less what the strongest directions of the correlations explain. Those
// are found by a randomized Nystrom approximation.
Tensor unexplained_variances(const Tensor& hessian, double tokens) {
  constexpr std::int64_t kMostDirections = 64;
  constexpr double kTokensForEach = 32;
  const Tensor variances = hessian.diagonal();
  const std::int64_t size = variances.size(0);
  const std::int64_t rank =
      std::min({kMostDirections, size / 16, static_cast<std::int64_t>(tokens / kTokensForEach)});
  if (rank == 0) return variances.clone();

  const Tensor scales = (variances + 1e-6).rsqrt_().unsqueeze(1);
  const auto correlated = [&](const Tensor& x) {
    return to_host(product(hessian, x.to(scales.device()) * scales).mul_(scales));
  };
  const Tensor signs = at::empty({size, rank});
  std::uint64_t place = 0;
  for (float& sign : elements(signs)) sign = keyed_bits({place++}) % 2 == 0 ? 1 : -1;
  const Tensor basis = std::get<0>(at::linalg_qr(correlated(signs))).contiguous();
  const Tensor image = correlated(basis);
  const Tensor core = basis.t().mm(image).add_(at::eye(rank), 1e-3);
  const Tensor explained = at::linalg_solve_triangular(std::get<0>(at::linalg_cholesky_ex(core)),
                                                       image.t(), /*upper=*/false)
                               .square_()
                               .sum(0);
  return variances * (1 - explained).nan_to_num_(1).clamp_(1e-2, 1).to(scales.device());
}

}  // namespace

// The strong directions are known well from few tokens, and damping them would forgo most of what
// feedback can gain between loud channels. The floor is for channels that never fire, and one
// massive channel must not raise it.
Tensor input_damping(const Tensor& hessian, double tokens) {
  constexpr double kLeast = 0.15;
  constexpr double kScarcity = 1.7;  // times the root of channels / tokens
  constexpr double kFloor = 0.05;
  tokens = std::max(tokens, 1.0);
  const double own = kLeast + kScarcity * std::sqrt(static_cast<double>(hessian.size(0)) / tokens);
  const Tensor variances = unexplained_variances(hessian, tokens);
  const Tensor usual = at::minimum(variances, 8 * variances.mean()).mean();
  return variances * own + usual * (kFloor + (1 + own) * kPriorTokens / tokens);
}

OutputDamping output_damping(std::int64_t rows, double tokens) {
  tokens = std::max(tokens, 1.0);
  const double own = 0.3 + 0.7 * std::sqrt(static_cast<double>(rows) / tokens);
  return {.own = own, .mean = 0.02 + (1 + own) * kPriorTokens / tokens};
}

}  // namespace bitwright
