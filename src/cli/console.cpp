#include "cli/console.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>

#include "base/json.h"
#include "base/progress.h"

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

void show_event(const Json& event) {
  show(event.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n");
}

}  // namespace

Console::Console() : terminal_(isatty(STDERR_FILENO) != 0) {}

Listener Console::listener() {
  return {.step = [this](auto... arguments) { step(arguments...); },
          .note = [this](const std::string& message) { say("note", "", message); },
          .warning = [this](const std::string& message) { say("warning", "warning: ", message); }};
}

void Console::error(const std::string& message, const std::string& where) const {
  say("error", "error" + where + ": ", message);
}

void Console::say(const char* event, const std::string& prefix, const std::string& message) const {
  if (json) return show_event({{"event", event}, {"message", message}});
  show((terminal_ ? kClearLine : "") + prefix + message + "\n");
}

void Console::step(std::string_view stage, std::string_view unit, std::int64_t done,
                   std::int64_t total) {
  const Clock::time_point now = Clock::now();
  const bool starts = stage != stage_;
  if (starts) {
    stage_ = stage;
    started_ = now;
    first_done_ = done;
  }
  const bool ends = done >= total;
  if (ends) stage_.clear();
  const bool often = terminal_ || json;
  if (!starts && !ends && now - shown_ < (often ? kTerminalInterval : kLogInterval)) return;
  shown_ = now;
  if (json) {
    return show_event(
        {{"event", "step"}, {"stage", stage}, {"unit", unit}, {"done", done}, {"total", total}});
  }
  const double elapsed = std::chrono::duration<double>(now - started_).count();
  if (ends) return say("note", "", fmt::format("{}: done in {:.1f} s", stage, elapsed));
  std::string line = fmt::format("{}: {}", stage, format_position(unit, done, total));
  if (done > first_done_) {
    const double pace = elapsed / static_cast<double>(done - first_done_);
    line += fmt::format(", {} left", format_duration(pace * static_cast<double>(total - done)));
  }
  show(terminal_ ? kClearLine + line : line + "\n");
}

}  // namespace bitwright
