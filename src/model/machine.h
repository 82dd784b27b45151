#pragma once

#include <cstdint>
#include <string>

// Where passes run, and what a forecast needs to know of that. Nothing in it needs LibTorch's
// headers.
namespace bitwright {

/// Sets the device of every pass from now on, by LibTorch's name for it. It starts as "cpu".
void use_device(const std::string& name);
bool on_gpu();

/// Sets the size of the pool for our loops and for LibTorch, which would otherwise set its own.
void use_threads(int threads);

/// All that decides how products are summed here: the device, instructions and libraries.
std::string arithmetic();

/// Query positions that attention takes at once, on each thread of the CPU.
inline constexpr std::int64_t kStripPositions = 64;

/// The bytes of a value in the type that calibration multiplies in.
int fast_type_bytes();

/// Whether code is compiled, and kept, for each size of product.
bool compiles_products();

/// The tokens whose logits are held together. The head is read again for each such group.
std::int64_t logit_tokens_at_once(std::int64_t vocabulary, bool frugal);

/// Operations a second in matrix products, on all the CPU's threads.
struct ProductRates {
  double fast = 0;
  double float32 = 0;
};

/// Takes some tens of milliseconds.
ProductRates measure_product_rates();

}  // namespace bitwright
