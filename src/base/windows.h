#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace bitwright {

/// Token sequences of one length, end to end and with no padding.
struct Windows {
  std::int64_t length = 0;
  std::vector<std::int32_t> ids;

  // These may be empty, and may reach past the last token.
  std::vector<float> weights;                 ///< of each position in the loss
  std::set<std::int64_t> continuing;          ///< windows that are one sequence with the one before
  std::map<std::int64_t, std::string> kinds;  ///< the kind of text from each of these tokens on

  [[nodiscard]] std::int64_t tokens() const { return static_cast<std::int64_t>(ids.size()); }
  [[nodiscard]] std::int64_t count() const { return length == 0 ? 0 : tokens() / length; }
};

}  // namespace bitwright
