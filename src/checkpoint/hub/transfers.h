#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"

namespace bitwright {

/// One batch of transfers, several at once. They wait on the network, so the number of cores is no
/// guide.
class Transfers {
 public:
  static constexpr std::int64_t kAtOnce = 8;

  /// Runs `task` for each index below `count`, and rethrows the first error. Only the calling
  /// thread speaks to `progress`.
  void run(std::int64_t count, const std::function<void(std::int64_t)>& task,
           std::string_view stage, std::string_view unit, std::int64_t total, Progress& progress);

  // For tasks to call. Once one has failed these throw, which ends the others.
  void advance(std::int64_t units);
  void pause(const std::string& note, double seconds);

 private:
  void work(std::int64_t count, const std::function<void(std::int64_t)>& task);

  /// With the exception that is being handled, unless another came first.
  void abandon();

  std::atomic<std::int64_t> started_ = 0;
  std::mutex mutex_;
  std::condition_variable failed_;
  std::int64_t done_ = 0;
  std::vector<std::string> notes_;
  std::exception_ptr error_;
};

}  // namespace bitwright
