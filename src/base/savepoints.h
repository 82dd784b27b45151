#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "base/ranks.h"

namespace bitwright {

/// The latest point from which a long stage can go on: some values, and a folder of files. One is
/// replaced by the next in a single step, and outlasts a loss of power. Each rank has its own, and
/// drops one only once all have saved the next.
class Savepoints {
 public:
  /// Adds to the values, and may write files into the folder.
  using Fill = std::function<void(Json& values, const fs::path& folder)>;

  struct Saved {
    Json values;
    fs::path folder;
  };

  /// Keeps nothing.
  Savepoints() = default;

  /// Finds only what was saved in `folder` under the same `key`. `owner` adds to every savepoint,
  /// and must flush all else that it relies on.
  Savepoints(fs::path folder, std::uint64_t key, Fill owner, Ranks ranks = {});

  [[nodiscard]] const std::optional<Saved>& found() const { return found_; }

  /// Saves, unless saving has already taken a twentieth of the time. False if it did not, so that
  /// the savepoint before is still needed.
  bool offer(const Fill& fill);
  void save(const Fill& fill);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] fs::path files_of(int serial) const { return folder_ / std::to_string(serial % 2); }

  fs::path folder_;
  std::uint64_t key_ = 0;
  Fill owner_;
  Ranks ranks_;
  std::optional<Saved> found_;
  int serial_ = 0;  // of the latest; odd and even ones have a subfolder each
  Clock::time_point due_;
};

}  // namespace bitwright
