#pragma once

#include <bitwright/bitwright.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/progress.h"

namespace bitwright {

/// Passes progress on to a Listener, and keeps each distinct warning for the record.
class Journal final : public Progress {
 public:
  explicit Journal(Listener listener) : listener_(std::move(listener)) {}

  void step(std::string_view stage, std::string_view unit, std::int64_t done,
            std::int64_t total) override {
    if (listener_.step) listener_.step(stage, unit, done, total);
  }

  void note(const std::string& message) override {
    if (listener_.note) listener_.note(message);
  }

  void warn(const std::string& message) override {
    if (std::ranges::find(warnings_, message) != warnings_.end()) return;
    warnings_.push_back(message);
    if (listener_.warning) listener_.warning(message);
  }

  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  Listener listener_;
  std::vector<std::string> warnings_;
};

/// Runs `command` with a Journal, and turns the modules' InputError into the public Refusal.
Outcome run_command(const Listener& listener, auto command) {
  try {
    Journal journal(listener);
    auto [text, json] = command(journal);
    return {.text = std::move(text), .json = std::move(json)};
  } catch (const InputError& error) {
    throw Refusal(error.what());
  }
}

}  // namespace bitwright
