#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/host_device.h"

// A warp's 32 threads as one worker, which a CPU can play. All lanes run a kernel's code alike, and
// write memory only inside each_lane, where none reads what another is writing.
namespace bitwright::gpu {

inline constexpr int kWarp = 32;

/// The base of kernels whose call is a whole warp's.
struct ByWarps {};

template <class Body>
BITWRIGHT_HOST_DEVICE void each_lane(const Body& body) {
#ifdef __CUDA_ARCH__
  __syncwarp();
  body(static_cast<int>(threadIdx.x % kWarp));
  __syncwarp();
#else
  for (int lane = kWarp - 1; lane >= 0; --lane) body(lane);
#endif
}

/// Deals [first, end) to the lanes.
template <class Body>
BITWRIGHT_HOST_DEVICE void each_index(std::int64_t first, std::int64_t end, const Body& body) {
  each_lane([&](int lane) {
    for (std::int64_t i = first + lane; i < end; i += kWarp) body(i);
  });
}

template <class Body>
BITWRIGHT_HOST_DEVICE void once(const Body& body) {
  each_index(0, 1, [&](std::int64_t /*only*/) { body(); });
}

/// A register of each lane.
template <class T>
class PerLane {
 public:
  /// Inside each_lane, for that lane alone. The other two are for outside it.
  BITWRIGHT_HOST_DEVICE T& operator[](int lane) { return values_[lane % kHeld]; }

  [[nodiscard]] BITWRIGHT_HOST_DEVICE T of(int lane) const {
#ifdef __CUDA_ARCH__
    return __shfl_sync(~0U, values_[0], lane);
#else
    return values_[lane];
#endif
  }

  [[nodiscard]] BITWRIGHT_HOST_DEVICE T least() const {
    T found = values_[0];
#ifdef __CUDA_ARCH__
    for (int apart = 1; apart < kWarp; apart *= 2)
      found = std::min(found, __shfl_xor_sync(~0U, found, apart));
#else
    for (const T value : values_) found = std::min(found, value);
#endif
    return found;
  }

 private:
#ifdef __CUDA_ARCH__
  static constexpr int kHeld = 1;
#else
  static constexpr int kHeld = kWarp;
#endif
  std::array<T, kHeld> values_{};
};

}  // namespace bitwright::gpu
