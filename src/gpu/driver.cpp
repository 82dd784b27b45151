// CUDA's driver is loaded by name, so that the same program starts on a machine that has none.
#include <dlfcn.h>
#include <fmt/format.h>

#include "gpu/gpu.h"

namespace bitwright::gpu {
namespace {

// Compute capabilities, as 10 x major + minor.
constexpr int kTuring = 75;
constexpr int kAmpere = 80;  // the first to multiply bfloat16

// From CUdevice_attribute.
constexpr int kMajor = 75;
constexpr int kMinor = 76;

template <class... Arguments>
bool call(void* driver, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  return function != nullptr && function(arguments...) == 0;
}

}  // namespace

Opened open_cuda(int index) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) return {.why_not = "this machine has no driver for CUDA"};
  int count = 0;
  if (!call(driver, "cuInit", 0U) || !call(driver, "cuDeviceGetCount", &count) || count == 0)
    return {.why_not = "CUDA's driver shows none; see nvidia-smi and CUDA_VISIBLE_DEVICES"};
  index %= count;
  int handle = 0;
  int major = 0;
  int minor = 0;
  call(driver, "cuDeviceGet", &handle, index);
  call(driver, "cuDeviceGetAttribute", &major, kMajor, handle);
  call(driver, "cuDeviceGetAttribute", &minor, kMinor, handle);
  const int capability = 10 * major + minor;
  if (capability < kTuring) {
    return {.why_not =
                fmt::format("its compute capability is {}.{}, and 7.5 is the least", major, minor),
            .in_vain = true};
  }
  // Nothing calls this library by name: loading it registers the operators.
  if (dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_GLOBAL) == nullptr) {
    return {.why_not = fmt::format("the installed torch has no CUDA ({})", dlerror()),
            .in_vain = true};
  }
  return {.device =
              Device{.name = fmt::format("cuda:{}", index), .bfloat16 = capability >= kAmpere}};
}

// It multiplies in float32: LibTorch cannot sum its bfloat16 products into a wider type.
Opened open_mps() {
#ifdef __APPLE__
  return {.device = Device{.name = "mps:0"}};
#else
  return {.why_not = "this machine is not a Mac"};
#endif
}

}  // namespace bitwright::gpu
