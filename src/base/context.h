#pragma once

#include <functional>
#include <memory>
#include <stdexcept>
#include <stop_token>

#include "base/device.h"
#include "base/parallel.h"
#include "base/ranks.h"

namespace bitwright {

class Spill;

/// What a run has of the machine. It travels with the run, so that runs in one process share none
/// of it.
struct Context {
  Device device;
  int threads = thread_count();
  Ranks ranks;
  std::shared_ptr<Spill> spill;  ///< null unless the run is frugal: it trades time for memory
  bool spills_to_host = false;   ///< a GPU has no room for the tensors with a row for each token
  std::stop_token stop;

  /// Told whether the run is frugal. Only a program that owns its process gives one.
  std::function<void(bool frugal)> tune_allocator;

  /// Makes the run frugal, with its files in `folder`, or not. No weight that it writes depends on
  /// that.
  void set_frugal(bool frugal, const fs::path& folder);

  /// Throws StopRequested if the caller has asked for it.
  void check_stop() const;
};

class StopRequested : public std::runtime_error {
 public:
  StopRequested() : std::runtime_error("the run was stopped") {}
};

}  // namespace bitwright
