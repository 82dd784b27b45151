#pragma once

#include <string>

namespace bitwright {

/// Where a run's passes compute.
struct Device {
  std::string name = "cpu";  ///< LibTorch's
  bool bfloat16 = false;     ///< whether a GPU multiplies in that type

  [[nodiscard]] bool is_gpu() const { return name != "cpu"; }
};

}  // namespace bitwright
