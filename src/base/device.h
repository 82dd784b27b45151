#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace bitwright {

/// Where a run's passes compute.
struct Device {
  std::string name = "cpu";  ///< LibTorch's
  bool bfloat16 = false;     ///< whether a GPU multiplies in that type
  std::int64_t memory = 0;   ///< a GPU's free bytes; 0 if it shares the host's

  /// Gives memory of the GPU with this index, whose pages move to the host when it is full.
  std::shared_ptr<void> (*allocate_pageable)(int index, std::size_t bytes) = nullptr;

  [[nodiscard]] bool is_gpu() const { return name != "cpu"; }
};

}  // namespace bitwright
