#include "model/loaded_branch.h"
#include "model/matmul.h"

namespace bitwright {

// The shared expert's gate scales its output, which comes to the same as scaling Down's input.
Tensor Mlp::forward(const Pass& pass, std::size_t /*stage*/) const {
  const Tensor raw = pass.project(Kind::Gate);
  const Tensor gate = activation == Activation::Silu ? at::silu(raw) : at::gelu(raw, "tanh");
  Tensor y = gate * pass.project(Kind::Up);
  if (!pass.has(Kind::SharedGate)) return y;
  return y *
         apply_matrix(pass.x.to(at::kFloat), pass.get(Kind::SharedGate)).sigmoid().to(y.dtype());
}

}  // namespace bitwright
