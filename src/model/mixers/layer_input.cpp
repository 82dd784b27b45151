#include "model/loaded_branch.h"

namespace bitwright {

Tensor LayerInput::forward(const Pass& pass, std::size_t /*stage*/) {
  return at::gelu(pass.project(Kind::LayerGate), "tanh") * pass.side->taken;
}

}  // namespace bitwright
