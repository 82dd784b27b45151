#include "base/parallel.h"

#include <omp.h>

#include <atomic>
#include <exception>
#include <mutex>
#include <utility>

namespace bitwright {
namespace {

// The threads of the outermost loop's team that have nothing to do. They wait at its end, where
// OpenMP lets them run tasks.
using IdleThreads = std::atomic<int>;

thread_local IdleThreads* idle_in_team = nullptr;  // null outside a loop's body

class Loop {
 public:
  Loop(std::int64_t count, const std::function<void(std::int64_t)>& body)
      : body_(body), end_(count) {}

  // Takes indices until none is left.
  void work(IdleThreads* idle) {
    IdleThreads* const before = std::exchange(idle_in_team, idle);
    while (take_one()) {
    }
    idle_in_team = before;
  }

  // The same inside another loop. Before each index it hires the threads that have become idle.
  void work_with_helpers(IdleThreads* idle) {
    std::int64_t hired = 0;
    do {
      for (int free = *idle; free > 0 && hired + next_ + 1 < end_; free = *idle) {
        if (!idle->compare_exchange_weak(free, free - 1)) continue;
        ++hired;
#pragma omp task firstprivate(idle)
        {
          work(idle);
          ++*idle;
        }
      }
    } while (take_one());
    if (hired == 0) return;
    ++*idle;  // while it waits, it can help its helpers
#pragma omp taskwait
    --*idle;
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  bool take_one() {
    const std::int64_t index = next_++;
    if (index >= end_) return false;
    try {
      body_(index);
    } catch (...) {
      const std::scoped_lock lock(failing_);
      if (index < end_) {
        end_ = index;
        error_ = std::current_exception();
      }
    }
    return true;
  }

  const std::function<void(std::int64_t)>& body_;
  std::atomic<std::int64_t> next_ = 0;
  std::atomic<std::int64_t> end_;
  std::mutex failing_;
  std::exception_ptr error_;
};

}  // namespace

void set_thread_count(int threads) { omp_set_num_threads(threads); }

int thread_count() { return omp_get_max_threads(); }

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  if (count == 1) return body(0);
  Loop loop(count, body);
  if (idle_in_team != nullptr) {
    // In a task of its own, so that it neither waits for an outer loop's helpers nor runs them.
#pragma omp task if (false) shared(loop)
    loop.work_with_helpers(idle_in_team);
  } else if (count > 0) {
    IdleThreads idle = 0;
#pragma omp parallel
    {
      loop.work(&idle);
      ++idle;
    }
  }
  loop.rethrow();
}

}  // namespace bitwright
