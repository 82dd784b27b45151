#pragma once

#include <cstdint>
#include <functional>

namespace bitwright {

/// Sets the size of the calling thread's OpenMP team, which our loops, LibTorch and oneDNN share.
/// Other threads keep their own.
void set_thread_count(int threads);
int thread_count();

/// Runs `body` for each index below `count` on all threads, and rethrows the lowest index's error.
/// No index above one that has failed is started.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body);

}  // namespace bitwright
