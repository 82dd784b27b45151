#pragma once

#include <cstdint>

#include "base/windows.h"

namespace bitwright {

/// One of several parts of some work.
struct Share {
  int index = 0;
  int count = 1;

  /// Items are dealt in turn.
  [[nodiscard]] bool has(std::int64_t item) const { return item % count == index; }

  /// Or they are cut into runs, of which the first is never the shorter.
  [[nodiscard]] std::int64_t first_of(std::int64_t items) const {
    return (items * index + count - 1) / count;
  }
  [[nodiscard]] Windows of(const Windows& all) const;
};

}  // namespace bitwright
