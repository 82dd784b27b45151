#pragma once

#include "measure/measure.h"
#include "pipeline/scratch.h"

namespace bitwright {

/// The folder that measuring fills and rounding reads.
class Measurements {
 public:
  /// With `keep`, a finished measurement stays under `parent`, named after all that it depends on.
  Measurements(const fs::path& parent, bool keep) : scratch_(parent), keep_(keep) {}

  /// What measure_fisher gives, from a kept measurement if there is one.
  Damage take(const Source& source, const Menus& menus, const Windows& statistics,
              const Windows& scoring, const Method& method, Progress& progress);

  [[nodiscard]] bool taken() const { return !folder_.empty(); }
  [[nodiscard]] const fs::path& folder() const { return folder_; }

 private:
  ScratchFolder scratch_;
  bool keep_;
  fs::path folder_;
};

}  // namespace bitwright
