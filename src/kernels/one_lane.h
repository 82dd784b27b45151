#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/float_types.h"
#include "kernels/codebook.h"
#include "kernels/grid_search.h"

// The searches for grids and words, for a vector of one float, which is what a GPU's thread works
// on.

namespace bitwright::kernels::one_lane {

using Vec = float;
struct Tag {};

// NOLINTBEGIN(readability-identifier-naming): these stand in for Highway's operations
namespace hn {
BITWRIGHT_HOST_DEVICE float Add(float a, float b) { return a + b; }
BITWRIGHT_HOST_DEVICE float Sub(float a, float b) { return a - b; }
BITWRIGHT_HOST_DEVICE float Mul(float a, float b) { return a * b; }
BITWRIGHT_HOST_DEVICE float Div(float a, float b) { return a / b; }
BITWRIGHT_HOST_DEVICE float Neg(float a) { return -a; }
BITWRIGHT_HOST_DEVICE float Min(float a, float b) { return std::min(a, b); }
BITWRIGHT_HOST_DEVICE float Max(float a, float b) { return std::max(a, b); }
BITWRIGHT_HOST_DEVICE float MulAdd(float a, float b, float c) { return std::fma(a, b, c); }
BITWRIGHT_HOST_DEVICE float NegMulAdd(float a, float b, float c) { return std::fma(-a, b, c); }
BITWRIGHT_HOST_DEVICE float NegMulSub(float a, float b, float c) { return std::fma(-a, b, -c); }
BITWRIGHT_HOST_DEVICE float Abs(float a) { return std::abs(a); }
BITWRIGHT_HOST_DEVICE float And(float a, float b) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(a) & std::bit_cast<std::uint32_t>(b));
}
BITWRIGHT_HOST_DEVICE float Xor(float a, float b) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(a) ^ std::bit_cast<std::uint32_t>(b));
}
BITWRIGHT_HOST_DEVICE bool Eq(float a, float b) { return a == b; }
BITWRIGHT_HOST_DEVICE bool Lt(float a, float b) { return a < b; }
BITWRIGHT_HOST_DEVICE bool Gt(float a, float b) { return a > b; }
BITWRIGHT_HOST_DEVICE float IfThenElse(bool test, float a, float b) { return test ? a : b; }
BITWRIGHT_HOST_DEVICE float IfThenElseZero(bool test, float a) { return test ? a : 0; }
BITWRIGHT_HOST_DEVICE float Inf(Tag /*tag*/) { return std::numeric_limits<float>::infinity(); }
}  // namespace hn
// NOLINTEND(readability-identifier-naming)

BITWRIGHT_HOST_DEVICE float splat(float value) { return value; }
BITWRIGHT_HOST_DEVICE float load(const float* from) { return *from; }
BITWRIGHT_HOST_DEVICE float inverse(float scale) {
  return std::abs(scale) > 1e-30F ? 1 / scale : 0;
}

/// Rounds to the nearest level. It holds the table by value.
class Nearest {
 public:
  explicit Nearest(const Levels& levels)
      : kind_(levels.kind),
        low_(levels.low),
        high_(levels.high),
        entries_(static_cast<int>(levels.table.size())) {
    std::ranges::copy(levels.table, table_.begin());
  }

  BITWRIGHT_HOST_DEVICE float operator()(float x) const {
    if (kind_ == Levels::Kind::Integer) return std::rint(std::clamp(x, low_, high_));
    return kind_ == Levels::Kind::Table ? table_[code(x)] : from_e4m3(to_e4m3(x));
  }

  [[nodiscard]] BITWRIGHT_HOST_DEVICE std::uint8_t code(float x) const {
    if (kind_ == Levels::Kind::Integer) return static_cast<std::uint8_t>(x - low_);
    if (kind_ == Levels::Kind::E4m3) return to_e4m3(x);
    std::uint8_t index = 0;
    for (int k = 1; k < entries_; ++k) index += x > 0.5F * (table_[k - 1] + table_[k]) ? 1 : 0;
    return index;
  }

 private:
  Levels::Kind kind_;
  float low_;
  float high_;
  int entries_;
  std::array<float, 16> table_{};
};

#define BITWRIGHT_LANES BITWRIGHT_HOST_DEVICE
#define BITWRIGHT_LANES_LAMBDA
#include "kernels/grid_fit-inl.h"

#define BITWRIGHT_LANES BITWRIGHT_HOST_DEVICE
#define BITWRIGHT_LANES_LAMBDA
#include "kernels/word_fit-inl.h"

}  // namespace bitwright::kernels::one_lane
