#include "codec/half_inputs.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace bitwright {

// The sums stand in for a type's offsets, which Q4_0 and Q5_0 have built into their codes.
bool holds_inputs_in_half(const Codec& codec) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"Q2_K", "Q4_0", "Q4_1", "Q4_K", "Q5_0", "Q5_1", "Q5_K", "f16"});
  return std::ranges::count(kTypes, codec.name) > 0;
}

}  // namespace bitwright
