#include "base/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

namespace bitwright {

double best_seconds(const std::function<void()>& work) {
  constexpr int kCalls = 5;
  using Clock = std::chrono::steady_clock;
  Clock::duration best = Clock::duration::max();
  for (int call = 0; call < kCalls; ++call) {
    const Clock::time_point start = Clock::now();
    work();
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

std::string format_duration(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  if (seconds < 6000) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace bitwright
