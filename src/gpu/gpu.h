#pragma once

#include <string>

// A program links one definition of open() and launch(): cuda.cu, absent.cpp or the tests' mock.

namespace bitwright::gpu {

struct Opened {
  std::string device;   ///< LibTorch's name for it; empty if there is none
  std::string why_not;  ///< in that case
};

/// Takes this machine's GPU number `index`, modulo their count.
Opened open(int index);

}  // namespace bitwright::gpu
