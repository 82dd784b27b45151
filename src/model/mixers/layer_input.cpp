#include "model/loaded_branch.h"

namespace bitwright {

Tensor LayerInput::forward(const Pass& pass, std::size_t /*stage*/) {
  return at::gelu(pass.project(Kind::LayerGate), "tanh") * pass.side->taken;
}

WorkingSet LayerInput::work(std::int64_t hidden) const {
  return {.values = 6 * width + 3 * hidden};
}

}  // namespace bitwright
