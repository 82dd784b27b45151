#include <cuda_runtime.h>

#include <stdexcept>

#include "gpu/gpu.h"
#include "gpu/steps.h"

namespace bitwright::gpu {
namespace {

// A sweep has few threads, and small blocks spread them over more multiprocessors.
constexpr int kBlockThreads = 64;
constexpr int kFirstWithBf16 = 8;  // the major compute capability of Ampere

template <class Kernel>
__global__ void run(const __grid_constant__ Kernel kernel, std::int64_t threads) {
  const std::int64_t index = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < threads) kernel(index);
}

// Choosing it makes a context, which takes time and memory, so that waits for the first launch.
int opened = 0;

Opened refused(cudaError_t status) {
  return {.why_not = std::string("CUDA says: ") + cudaGetErrorString(status)};
}

}  // namespace

Opened open(int index) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess)
    return refused(status);
  if (count == 0) return refused(cudaErrorNoDevice);
  index %= count;
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index);
  if (major < kFirstWithBf16) return {.why_not = "this GPU is older than compute capability 8.0"};
  opened = index;
  return {.device = "cuda:" + std::to_string(index)};
}

// The default stream is also LibTorch's, which keeps the two in order.
void launch(const Step& step, std::int64_t threads) {
  if (threads == 0) return;
  cudaSetDevice(opened);
  const auto blocks = static_cast<unsigned>((threads + kBlockThreads - 1) / kBlockThreads);
  std::visit([&](const auto& kernel) { run<<<blocks, kBlockThreads>>>(kernel, threads); }, step);
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    throw std::runtime_error(std::string("a CUDA kernel failed: ") + cudaGetErrorString(status));
  }
}

}  // namespace bitwright::gpu
