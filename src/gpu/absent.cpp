#include "base/error.h"
#include "gpu/gpu.h"
#include "gpu/steps.h"

namespace bitwright::gpu {

Opened open(Kind kind, int /*index*/) {
  if (kind == Kind::Mps) return open_mps();
  return {.why_not =
              "this program was built without CUDA; install the wheel, or `make build CUDA=1`"};
}

bool has_kernels() { return false; }

void launch(int /*device*/, const Step& /*step*/, std::int64_t /*threads*/) {
  fail("no GPU is open");
}

}  // namespace bitwright::gpu
