#include "model/loaded_branch.h"
#include "model/recurrence.h"

namespace bitwright {

Tensor ShortConvolution::forward(const Pass& pass, std::size_t /*stage*/) const {
  const auto parts =
      pass.project(Kind::MixerInput).to(at::kFloat).view({-1, pass.length, 3, channels}).unbind(2);
  const Tensor y = parts[1] * convolve(parts[0] * parts[2], pass.get(Kind::Convolution));
  return y.to(pass.model().type).view({-1, channels});
}

WorkingSet ShortConvolution::work(std::int64_t hidden) const {
  return {.values = 3 * hidden, .floats = 14 * channels};
}

}  // namespace bitwright
