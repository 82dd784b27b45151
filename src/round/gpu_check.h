#pragma once

#include <string>
#include <vector>

#include "base/device.h"

// Holds a GPU's rounder against the CPU's. Nothing here needs LibTorch's headers.
namespace bitwright {

/// One small matrix, rounded on both devices.
struct Agreement {
  std::string type;
  std::string rounding;
  std::vector<std::string> kernels;  ///< of gpu/steps.h, that the GPU ran
  double rows_alike = 0;             ///< the share of rows in which every weight came out the same

  /// Sums in another order tip a weight over now and then, which changes the rest of its row.
  [[nodiscard]] bool holds() const { return rows_alike >= 0.5; }
};

enum class Breadth : std::uint8_t {
  EveryKernel,  ///< three types, in milliseconds
  EveryType,
};

std::vector<Agreement> compare_with_cpu(const Device& gpu, Breadth breadth);

/// Why LibTorch cannot compute on a GPU that the driver has; empty if it can.
std::string obstacle_to_using(const Device& gpu);

}  // namespace bitwright
