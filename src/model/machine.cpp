#include "model/machine.h"

#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <oneapi/dnnl/dnnl.h>
#include <torch/version.h>

#include <algorithm>

#include "base/progress.h"
#include "model/matmul.h"

namespace bitwright {
namespace {

double product_rate(at::ScalarType type) {
  constexpr std::int64_t kSide = 512;
  const Tensor operand = at::ones({kSide, kSide}, type);
  const Tensor out = at::empty({kSide, kSide});
  return 2.0 * kSide * kSide * kSide /
         best_seconds([&] { set_product(out, operand, operand.t()); });
}

}  // namespace

void use_threads(int threads) { at::set_num_threads(threads); }

std::string arithmetic() {
  const dnnl_version_t& dnnl = *dnnl_version();
  return fmt::format("{} {}, LibTorch {}, oneDNN {}.{}.{} with instructions {:x}",
                     c10::DeviceTypeName(device().type()), at::get_cpu_capability(), TORCH_VERSION,
                     dnnl.major, dnnl.minor, dnnl.patch,
                     static_cast<unsigned>(dnnl_get_effective_cpu_isa()));
}

int fast_type_bytes() { return static_cast<int>(c10::elementSize(fast_type())); }

bool compiles_products() { return !multiplies_as_integers(); }

std::int64_t logit_tokens_at_once(std::int64_t vocabulary, bool frugal) {
  const std::int64_t logits = std::int64_t{1} << (frugal ? 24 : 26);
  return 128 * std::max<std::int64_t>(1, logits / vocabulary / 128);
}

ProductRates measure_product_rates() {
  return {.fast = product_rate(fast_type()), .float32 = product_rate(at::kFloat)};
}

}  // namespace bitwright
