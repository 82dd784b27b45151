#include <cuda_runtime.h>

#include <stdexcept>

#include "gpu/gpu.h"
#include "gpu/steps.h"

namespace bitwright::gpu {
namespace {

// A sweep has few threads, and small blocks spread them over more multiprocessors.
constexpr int kBlockThreads = 64;

template <class Kernel>
__global__ void run(const __grid_constant__ Kernel kernel, std::int64_t threads) {
  const std::int64_t index = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < threads) kernel(index);
}

}  // namespace

Opened open(int index) { return open_cuda(index); }

// The default stream is also LibTorch's, which keeps the two in order.
void launch(int device, const Step& step, std::int64_t threads) {
  if (threads == 0) return;
  cudaSetDevice(device);
  const auto blocks = static_cast<unsigned>((threads + kBlockThreads - 1) / kBlockThreads);
  std::visit([&](const auto& kernel) { run<<<blocks, kBlockThreads>>>(kernel, threads); }, step);
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    throw std::runtime_error(std::string("a CUDA kernel failed: ") + cudaGetErrorString(status));
  }
}

}  // namespace bitwright::gpu
