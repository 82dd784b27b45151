#pragma once

#include <cstdint>

namespace bitwright::kernels {

/// An array of float32 or of bfloat16.
struct Values {
  void* data = nullptr;
  bool bf16 = false;

  [[nodiscard]] Values from(std::int64_t first) const {
    return {static_cast<char*>(data) + first * (bf16 ? 2 : 4), bf16};
  }
};

}  // namespace bitwright::kernels
