#pragma once

#include <functional>
#include <memory>

#include "pipeline/engine/engine.h"
#include "pipeline/workspace/scratch.h"

namespace bitwright {

/// The folder that measuring fills and rounding reads.
class Measurements {
 public:
  /// A measurement stays under `parent`, named after all that it depends on, from the time that it
  /// first calls `on_progress` because there is something to go on from.
  Measurements(const Context& context, fs::path parent, std::function<void()> on_progress);

  /// What the engine measures, from a kept measurement as far as there is one.
  Damage take(const Engine& engine, const Menus& menus, const Windows& statistics,
              const Windows& scoring, const Method& method, Progress& progress);

  [[nodiscard]] bool taken() const { return !folder_.empty(); }
  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] std::uint64_t key() const { return key_; }

 private:
  const Context& context_;
  fs::path parent_;
  std::function<void()> on_progress_;
  fs::path earlier_;  // the latest measurement that an earlier run left, until one is taken
  std::unique_ptr<ScratchFolder> unfinished_;
  fs::path folder_;
  std::uint64_t key_ = 0;
};

}  // namespace bitwright
