#include "base/parallel.h"

#include <omp.h>

#include <atomic>
#include <exception>

namespace bitwright {

void set_thread_count(int threads) { omp_set_num_threads(threads); }

int thread_count() { return omp_get_max_threads(); }

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  std::exception_ptr error;
  std::atomic<std::int64_t> failed_at = count;
#pragma omp parallel for schedule(dynamic) if (count > 1)
  for (std::int64_t i = 0; i < count; ++i) {
    if (i > failed_at) continue;
    try {
      body(i);
    } catch (...) {
#pragma omp critical
      if (i < failed_at) {
        failed_at = i;
        error = std::current_exception();
      }
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace bitwright
