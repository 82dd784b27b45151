#pragma once

#include <bitwright/bitwright.h>

#include <chrono>
#include <string>

namespace bitwright {

/// Progress on standard error: one rewriting line on a terminal, and sparse lines elsewhere; or,
/// for a program, JSON Lines.
class Console {
 public:
  Console();

  /// Valid while this console lives.
  Listener listener();

  void error(const std::string& message, const std::string& where) const;

  bool json = false;

 private:
  using Clock = std::chrono::steady_clock;

  /// On a line of its own, above the progress line. For people, `prefix` comes first.
  void say(const char* event, const std::string& prefix, const std::string& message) const;
  void step(std::string_view stage, std::string_view unit, std::int64_t done, std::int64_t total);

  bool terminal_;
  std::string stage_;  ///< the one under way, if any
  std::int64_t first_done_ = 0;
  Clock::time_point started_;
  Clock::time_point shown_;
};

}  // namespace bitwright
