#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace bitwright {

/// Sets the size of the calling thread's OpenMP team, which our loops, LibTorch and oneDNN share.
/// Other threads keep their own.
void set_thread_count(int threads);
int thread_count();

/// Runs `body` for each index below `count` on all threads, and rethrows the lowest index's error.
/// No index above one that has failed is started. Loops nest: one inside another's body takes in
/// whichever threads have run out of work, whenever they do.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body);

/// The same for runs of `step` indices, of which the last may be short.
inline void parallel_for_runs(std::int64_t count, std::int64_t step, const auto& body) {
  parallel_for((count + step - 1) / step,
               [&](std::int64_t run) { body(run * step, std::min(count, (run + 1) * step)); });
}

}  // namespace bitwright
