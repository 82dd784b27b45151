#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/device.h"

// A program links one definition of open(), has_kernels() and launch(): cuda.cu, absent.cpp or the
// tests' mock.
// nvcc compiles this file, so it stays clear of the rest of `base`.

namespace bitwright::gpu {

enum class Kind : std::uint8_t { Cuda, Mps };

struct Opened {
  std::optional<Device> device;
  std::string why_not;         ///< if there is none
  bool in_vain = false;        ///< the machine has a GPU all the same
  std::vector<char> identity;  ///< the same for all processes that have opened this GPU
};

/// Takes this machine's GPU number `index`, modulo their count.
Opened open(Kind kind, int index);

/// Whether the GPU that was opened runs our kernels. If not, the CPU rounds for it.
bool has_kernels();

/// What `open` does for CUDA: asks the driver, and loads LibTorch's operators for it.
Opened open_cuda(int index);

/// And for Apple's GPU, of which a machine has one.
Opened open_mps();

}  // namespace bitwright::gpu
