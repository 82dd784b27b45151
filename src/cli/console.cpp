#include "cli/console.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <thread>

#include "base/error.h"
#include "base/progress.h"
#include "base/ranks.h"

namespace bitwright {
namespace {

constexpr const char* kClearLine = "\r\033[K";
constexpr std::chrono::milliseconds kTerminalInterval{100};
constexpr std::chrono::milliseconds kLogInterval{15'000};

void show(const std::string& text) { std::fputs(text.c_str(), stderr); }

std::string format_position(std::string_view unit, std::int64_t done, std::int64_t total) {
  constexpr std::int64_t kMegabyte = 1'000'000;
  if (unit == "byte") return fmt::format("{}/{} MB", done / kMegabyte, total / kMegabyte);
  return fmt::format("{} {}/{}", unit, done + 1, total);
}

// A handler can do very little safely, so it only wakes a thread through this pipe.
std::array<int, 2> signal_pipe{};

void forward_signal(int number) {
  const auto byte = static_cast<char>(number);
  if (write(signal_pipe[1], &byte, 1) != 1) _exit(1);
}

void await_signal() {
  char number = 0;
  if (read(signal_pipe[0], &number, 1) != 1) return;
  abandon_runs();
  if (is_leader()) show("\nstopped; the same command goes on from the last finished layer\n");
  std::signal(number, SIG_DFL);
  std::raise(number);
  _exit(128 + number);  // the first process of a container survives its own signal
}

}  // namespace

Console::Console() : terminal_(isatty(STDERR_FILENO) != 0) {}

Listener Console::listener() {
  if (!is_leader()) return {};
  return {.step = [this](auto... arguments) { step(arguments...); },
          .note = [this](const std::string& message) { print(message); },
          .warning = [this](const std::string& message) { print("warning: " + message); }};
}

void Console::print(const std::string& line) { show((terminal_ ? kClearLine : "") + line + "\n"); }

void Console::step(std::string_view stage, std::string_view unit, std::int64_t done,
                   std::int64_t total) {
  const Clock::time_point now = Clock::now();
  const bool starts = stage != stage_;
  if (starts) {
    stage_ = stage;
    started_ = now;
    first_done_ = done;
  }
  const double elapsed = std::chrono::duration<double>(now - started_).count();
  if (done >= total) {
    print(fmt::format("{}: done in {:.1f} s", stage, elapsed));
    stage_.clear();
    return;
  }
  if (!starts && now - shown_ < (terminal_ ? kTerminalInterval : kLogInterval)) return;
  shown_ = now;
  std::string line = fmt::format("{}: {}", stage, format_position(unit, done, total));
  if (done > first_done_) {
    const double pace = elapsed / static_cast<double>(done - first_done_);
    line += fmt::format(", {} left", format_duration(pace * static_cast<double>(total - done)));
  }
  show(terminal_ ? kClearLine + line : line + "\n");
}

void open_standard_streams() {
  int descriptor = STDIN_FILENO;
  while (descriptor >= 0 && descriptor <= STDERR_FILENO) descriptor = open("/dev/null", O_RDWR);
  close(descriptor);
}

void handle_signals() {
  if (pipe(signal_pipe.data()) != 0) fail("cannot create a pipe");
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // What the caller ignores, as nohup does, stays ignored.
    if (std::signal(number, forward_signal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::thread(await_signal).detach();
}

}  // namespace bitwright
