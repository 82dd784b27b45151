#include "model/tokens.h"

#include <cstdlib>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace bitwright {
namespace {

// Enough that packing a weight matrix is a small part of multiplying by it.
constexpr std::int64_t kBatchTokens = 1024;

// By default glibc hands each batch's temporaries back to the kernel, and faults them in again.
void keep_batch_memory() {
#if defined(__GLIBC__)
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}

}  // namespace

Tokens::Tokens(std::initializer_list<const Windows*> parts) {
  keep_batch_memory();
  std::vector<std::int64_t> all_ids;
  std::vector<std::int64_t> numbers;
  int part = 0;
  for (const Windows* windows : parts) {
    const std::int64_t length = std::max<std::int64_t>(1, windows->length);
    const std::int64_t step = std::max<std::int64_t>(1, kBatchTokens / length) * length;
    for (std::int64_t first = 0; first < windows->tokens(); first += step) {
      batches.push_back({.part = part,
                         .length = length,
                         .first = std::ssize(all_ids) + first,
                         .count = std::min(step, windows->tokens() - first)});
    }
    const std::int64_t next = numbers.empty() ? 0 : numbers.back() + 1;
    for (std::int64_t t = 0; t < windows->tokens(); ++t) numbers.push_back(next + t / length);
    all_ids.insert(all_ids.end(), windows->ids.begin(), windows->ids.end());
    ++part;
  }
  ids = at::tensor(all_ids, at::kLong);
  sequences = at::tensor(numbers, at::kLong);
}

}  // namespace bitwright
