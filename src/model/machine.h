#pragma once

#include <cstdint>

// What a forecast needs to know of how passes run here. Nothing in it needs LibTorch's headers.
namespace bitwright {

/// The bytes of a value in the type that calibration multiplies in.
int fast_type_bytes();

/// The tokens whose logits are held together. The head is read again for each such group.
std::int64_t logit_tokens_at_once(std::int64_t vocabulary, bool frugal);

/// Operations a second in matrix products, on all threads.
struct ProductRates {
  double fast = 0;
  double float32 = 0;
};

/// Takes some tens of milliseconds.
ProductRates measure_product_rates();

}  // namespace bitwright
