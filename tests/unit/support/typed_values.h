#pragma once

#include <algorithm>
#include <vector>

#include "base/float_types.h"
#include "kernels/values.h"

namespace bitwright {

/// Floats that are stored as they are, or as bfloat16.
class TypedValues {
 public:
  TypedValues(std::vector<float> values, bool bf16)
      : wide_(std::move(values)), narrow_(wide_.size()), bf16_(bf16) {
    std::ranges::transform(wide_, narrow_.begin(), to_bf16);
  }

  [[nodiscard]] kernels::Values view() {
    return {bf16_ ? static_cast<void*>(narrow_.data()) : wide_.data(), bf16_};
  }

  [[nodiscard]] double operator[](std::int64_t i) const {
    return bf16_ ? from_bf16(narrow_[i]) : wide_[i];
  }

 private:
  std::vector<float> wide_;
  std::vector<std::uint16_t> narrow_;
  bool bf16_;
};

}  // namespace bitwright
