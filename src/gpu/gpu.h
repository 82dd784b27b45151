#pragma once

#include <optional>
#include <string>

#include "base/device.h"

// A program links one definition of open() and launch(): cuda.cu, absent.cpp or the tests' mock.
// nvcc compiles this file, so it stays clear of the rest of `base`.

namespace bitwright::gpu {

struct Opened {
  std::optional<Device> device;
  std::string why_not;   ///< if there is none
  bool in_vain = false;  ///< the machine has a GPU all the same
};

/// Takes this machine's GPU number `index`, modulo their count.
Opened open(int index);

/// What `open` does for CUDA: asks the driver, and loads LibTorch's operators for it.
Opened open_cuda(int index);

}  // namespace bitwright::gpu
