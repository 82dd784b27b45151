#pragma once

#include <cstdint>
#include <span>

namespace bitwright {

/// The values that a code can stand for, before scale and offset.
struct Levels {
  enum class Kind : std::uint8_t {
    Integer,  ///< code + low
    Table,    ///< table[code]; at most 16 entries, in rising order
    E4m3,     ///< the code is an FP8 E4M3 byte
  };

  Kind kind = Kind::Integer;
  float low = 0;
  float high = 0;
  std::span<const float> table;
};

}  // namespace bitwright
