#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace bitwright {

/// Hears how a run is going. This base class ignores everything. Called from one thread only.
class Progress {
 public:
  virtual ~Progress() = default;

  /// `done` of `total` units ("layer", "byte") of `stage` are finished. Starts with done = 0.
  virtual void step(std::string_view /*stage*/, std::string_view /*unit*/, std::int64_t /*done*/,
                    std::int64_t /*total*/) {}
  virtual void note(const std::string& /*message*/) {}

  /// Something that the user should know about the result, such as a fallback taken.
  virtual void warn(const std::string& /*message*/) {}
};

/// "45 s", "12 min" or "3.5 h".
std::string format_duration(double seconds);

/// The shortest time that a few calls of `work` take.
double best_seconds(const std::function<void()>& work);

}  // namespace bitwright
