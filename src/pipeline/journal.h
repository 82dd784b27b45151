#pragma once

#include <bitwright/bitwright.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "base/context.h"
#include "base/error.h"
#include "base/progress.h"
#include "model/machine.h"

namespace bitwright {

/// Passes progress on to a Listener, and keeps each distinct warning and some times for the record.
class Journal final : public Progress {
 public:
  explicit Journal(Listener listener, std::stop_token stop = {})
      : listener_(std::move(listener)), stop_(std::move(stop)) {}

  void step(std::string_view stage, std::string_view unit, std::int64_t done,
            std::int64_t total) override {
    if (unit == "layer") time_layer(done, std::exchange(stage_, stage) != stage);
    if (listener_.step) listener_.step(stage, unit, done, total);
    if (stop_.stop_requested()) throw StopRequested();
  }

  void note(const std::string& message) override {
    if (listener_.note) listener_.note(message);
  }

  void warn(const std::string& message) override {
    if (std::ranges::find(warnings_, message) != warnings_.end()) return;
    warnings_.push_back(message);
    if (listener_.warning) listener_.warning(message);
  }

  /// For the next size of a ladder: keeps only so many of the first warnings.
  void keep_warnings(std::size_t count) { warnings_.resize(count); }

  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  /// How long each layer took, in the latest stage that went by layers.
  [[nodiscard]] const std::vector<double>& layer_seconds() const { return layer_seconds_; }

 private:
  using Clock = std::chrono::steady_clock;

  void time_layer(std::int64_t done, bool starts) {
    const Clock::time_point now = Clock::now();
    if (starts) layer_seconds_.clear();
    layer_seconds_.resize(done);
    if (done > 0 && !starts)
      layer_seconds_.back() = std::chrono::duration<double>(now - layer_start_).count();
    layer_start_ = now;
  }

  Listener listener_;
  std::stop_token stop_;
  std::vector<std::string> warnings_;
  std::string stage_;
  Clock::time_point layer_start_;
  std::vector<double> layer_seconds_;
};

/// Runs `command` with a Journal, and turns the modules' exceptions into the public ones.
Outcome run_command(const Listener& listener, const std::stop_token& stop, auto command) {
  try {
    Journal journal(listener, stop);
    auto [text, json] = command(journal);
    return {.text = std::move(text), .json = std::move(json)};
  } catch (const InputError& error) {
    throw Refusal(error.what());
  } catch (const StopRequested& stopped) {
    throw Stopped(stopped.what());
  } catch (const std::exception& error) {
    if (!is_out_of_gpu_memory(error)) throw;
    fail(
        "the GPU is out of memory; free it of other work, lower --tokens, or run with --device "
        "cpu");
  }
}

}  // namespace bitwright
