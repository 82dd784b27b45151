#include "model/device.h"

#include <ATen/Context.h>

#include "base/ranks.h"
#include "model/machine.h"

namespace bitwright {
namespace {

at::Device& chosen() {
  static at::Device instance = at::kCPU;
  return instance;
}

}  // namespace

void use_device(const std::string& name) {
  chosen() = at::Device(name);
  // cuDNN's attention compiles itself with libraries that only PyTorch's Python package can find.
  at::globalContext().setSDPUseCuDNN(false);
  at::globalContext().setAllowBF16ReductionCuBLAS(false);  // products are summed in float32
}

bool on_gpu() { return !chosen().is_cpu(); }

at::Device device() { return chosen(); }

void edit_on_host(const Tensor& tensor, const std::function<void(const Tensor&)>& edit) {
  const Tensor copy = tensor.cpu();
  edit(copy);
  if (!tensor.is_cpu()) tensor.copy_(copy);
}

void add_other_ranks(const Tensor& tensor) {
  if (this_rank().count > 1)
    edit_on_host(tensor, [](const Tensor& own) { sum_over_ranks(elements(own)); });
}

void take_from_leader(const Tensor& tensor) {
  if (this_rank().count > 1)
    edit_on_host(tensor, [](const Tensor& own) { copy_from_leader(elements(own)); });
}

}  // namespace bitwright
