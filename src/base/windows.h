#pragma once

#include <cstdint>
#include <vector>

namespace bitwright {

/// Token sequences of one length, end to end and with no padding.
struct Windows {
  std::int64_t length = 0;
  std::vector<std::int32_t> ids;

  [[nodiscard]] std::int64_t tokens() const { return static_cast<std::int64_t>(ids.size()); }
  [[nodiscard]] std::int64_t count() const { return length == 0 ? 0 : tokens() / length; }
};

}  // namespace bitwright
