#include "model/machine.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <oneapi/dnnl/dnnl.h>
#include <torch/version.h>

#include <algorithm>

#include "base/progress.h"
#include "model/matmul.h"

namespace bitwright {
namespace {

double product_rate(at::ScalarType type, Precision precision) {
  constexpr std::int64_t kSide = 512;
  const Tensor operand = at::ones({kSide, kSide}, type);
  const Tensor out = at::empty({kSide, kSide});
  return 2.0 * kSide * kSide * kSide /
         best_seconds([&] { set_product(out, operand, operand.t(), precision); });
}

}  // namespace

void configure_libtorch() {
  // cuDNN's attention compiles itself with libraries that only PyTorch's Python package can find.
  at::globalContext().setSDPUseCuDNN(false);
  at::globalContext().setAllowBF16ReductionCuBLAS(false);  // products are summed in float32
  at::globalContext().setAllowTF32CuBLAS(false);  // which a variable in some containers turns on
}

// at::set_num_threads would speak for every thread. LibTorch also sets a thread's count when it is
// first used there, so that must happen before we set ours.
ThreadScope::ThreadScope(int threads) : before_(thread_count()) {
  static_cast<void>(at::get_num_threads());
  set_thread_count(threads);
}

ThreadScope::~ThreadScope() { set_thread_count(before_); }

bool is_out_of_gpu_memory(const std::exception& error) {
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr;
}

std::string arithmetic(const Device& device) {
  const dnnl_version_t& dnnl = *dnnl_version();
  return fmt::format("{} {}, LibTorch {}, oneDNN {}.{}.{} with instructions {:x}",
                     c10::DeviceTypeName(at::Device(device.name).type()), at::get_cpu_capability(),
                     TORCH_VERSION, dnnl.major, dnnl.minor, dnnl.patch,
                     static_cast<unsigned>(dnnl_get_effective_cpu_isa()));
}

std::int64_t slab_rows(const Device& device, std::int64_t cols) {
  const std::int64_t step = slab_weights(device.is_gpu()) / slab_weights(false) * 128;
  return step * std::clamp<std::int64_t>(slab_weights(device.is_gpu()) / cols / step, 1, 32);
}

int fast_type_bytes(const Device& device) {
  return static_cast<int>(c10::elementSize(fast_type(device)));
}

bool compiles_products(const Device& device) {
  return device.is_gpu() || !multiplies_as_integers();
}

std::int64_t logit_tokens_at_once(std::int64_t vocabulary, bool frugal) {
  const std::int64_t logits = std::int64_t{1} << (frugal ? 24 : 26);
  return 128 * std::max<std::int64_t>(1, logits / vocabulary / 128);
}

ProductRates measure_product_rates() {
  return {.fast = product_rate(fast_type(Device()), Precision::Full),
          .rough = product_rate(fast_type(Device()), Precision::Rough),
          .fine = product_rate(at::kFloat, Precision::Fine),
          .float32 = product_rate(at::kFloat, Precision::Full)};
}

}  // namespace bitwright
