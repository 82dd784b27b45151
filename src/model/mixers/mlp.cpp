#include "model/fused.h"
#include "model/loaded_branch.h"

namespace bitwright {
namespace {

Tensor activated(const Pass& pass, Activation activation) {
  if (activation == Activation::SquaredRelu) return pass.project(Kind::Up).relu().square();
  const std::vector<Tensor> both = pass.project_all({Kind::Gate, Kind::Up});
  const Tensor& raw = both[0];
  const Tensor& up = both[1];
  if (activation == Activation::ClampedSwiglu) {
    constexpr double kLimit = 7;
    const Tensor gate = raw.clamp_max(kLimit);
    return gate * (1.702 * gate).sigmoid() * (up.clamp(-kLimit, kLimit) + 1);
  }
  if (activation == Activation::Silu) return swiglu(raw, up);
  return at::gelu(raw, "tanh") * up;
}

}  // namespace

// The shared expert's gate scales its output, which comes to the same as scaling Down's input.
Tensor Mlp::forward(const Pass& pass, std::size_t /*stage*/) const {
  Tensor y = activated(pass, activation);
  if (!pass.has(Kind::SharedGate)) return y;
  return y *
         apply_matrix(pass.x.to(at::kFloat), pass.get(Kind::SharedGate)).sigmoid().to(y.dtype());
}

WorkingSet Mlp::work(std::int64_t hidden) const {
  return {.values = (activation == Activation::ClampedSwiglu ? 18 : 8) * width + 3 * hidden};
}

}  // namespace bitwright
