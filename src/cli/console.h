#pragma once

#include <bitwright/bitwright.h>

#include <chrono>
#include <string>

namespace bitwright {

/// Progress on standard error: one rewriting line on a terminal, and sparse lines elsewhere.
class Console {
 public:
  Console();

  /// Valid while this console lives.
  Listener listener();

  /// A line of its own, above the progress line.
  void print(const std::string& line);

 private:
  using Clock = std::chrono::steady_clock;

  void step(std::string_view stage, std::string_view unit, std::int64_t done, std::int64_t total);

  bool terminal_;
  std::string stage_;  ///< the one under way, if any
  std::int64_t first_done_ = 0;
  Clock::time_point started_;
  Clock::time_point shown_;
};

/// Makes Ctrl-C, a hang-up and a request to terminate remove temporary folders before they end the
/// program, and turns the signals of a failed write into errors.
void handle_signals();

/// Gives each standard stream that is closed /dev/null, lest a file that we open take its place.
void open_standard_streams();

}  // namespace bitwright
