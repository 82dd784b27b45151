#pragma once

#include <cstdint>
#include <exception>
#include <string>

#include "base/device.h"

// Where passes run, and what a forecast needs to know of that. Nothing in it needs LibTorch's
// headers.
namespace bitwright {

/// Sets some of LibTorch's switches for the whole process, which must be the caller's own.
void configure_libtorch();

/// The calling thread's loops, ours and LibTorch's alike, take so many threads while this lives.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  int before_;
};

bool is_out_of_gpu_memory(const std::exception& error);

/// All that decides how products are summed here: the device, instructions and libraries.
std::string arithmetic(const Device& device);

/// Query positions that attention takes at once, on each thread of the CPU.
inline constexpr std::int64_t kStripPositions = 64;

/// A head's strips are dealt to so many tasks, each of which takes its own in order. The number is
/// fixed, so that sums over strips do not depend on the threads.
inline constexpr std::int64_t kTasksOfAHead = 4;

/// The tokens that pass through a branch together: enough for a product to reach its full rate, and
/// on a GPU for launches to be few.
constexpr std::int64_t batch_tokens(bool on_gpu) { return on_gpu ? 4096 : 1024; }

/// About so many of a table's weights are read at once.
constexpr std::int64_t slab_weights(bool on_gpu) { return on_gpu ? 1 << 25 : 1 << 22; }

/// The rows that hold them.
std::int64_t slab_rows(const Device& device, std::int64_t cols);

/// The bytes of a value in the type that calibration multiplies in.
int fast_type_bytes(const Device& device);

/// Whether code is compiled, and kept, for each size of product.
bool compiles_products(const Device& device);

/// The tokens whose logits are held together. The head is read again for each such group.
std::int64_t logit_tokens_at_once(std::int64_t vocabulary, bool frugal);

/// Operations a second in matrix products, on all the CPU's threads.
struct ProductRates {
  double fast = 0;   ///< in the fast type
  double rough = 0;  ///< the same for statistics and gradients
  double fine = 0;   ///< of float32, as finely as factoring and a run's check need
  double float32 = 0;
};

/// Takes some tens of milliseconds.
ProductRates measure_product_rates();

}  // namespace bitwright
