#include "model/fused.h"
#include "model/loaded_branch.h"

namespace bitwright {
namespace {

Tensor activated(const Pass& pass, Activation activation) {
  if (activation == Activation::SquaredRelu) return pass.project(Kind::Up).relu().square();
  const Tensor raw = pass.project(Kind::Gate);
  if (activation == Activation::ClampedSwiglu) {
    constexpr double kLimit = 7;
    const Tensor gate = raw.clamp_max(kLimit);
    return gate * (1.702 * gate).sigmoid() * (pass.project(Kind::Up).clamp(-kLimit, kLimit) + 1);
  }
  if (activation == Activation::Silu) return swiglu(raw, pass.project(Kind::Up));
  return at::gelu(raw, "tanh") * pass.project(Kind::Up);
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
