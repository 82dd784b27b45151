#include <cuda_runtime.h>

#include <stdexcept>

#include "gpu/gpu.h"
#include "gpu/steps.h"

namespace bitwright::gpu {
namespace {

// A sweep has few warps, and small blocks spread them over more multiprocessors.
constexpr int kBlockThreads = 2 * kWarp;

template <class Kernel>
constexpr int kThreadsForEach = std::is_base_of_v<ByWarps, Kernel> ? kWarp : 1;

template <class Kernel>
__global__ void run(const __grid_constant__ Kernel kernel, std::int64_t count) {
  const std::int64_t thread = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (thread / kThreadsForEach<Kernel> < count) kernel(thread / kThreadsForEach<Kernel>);
}

template <class Kernel>
void start(const Kernel& kernel, std::int64_t count) {
  const std::int64_t blocks = (count * kThreadsForEach<Kernel> + kBlockThreads - 1) / kBlockThreads;
  run<<<static_cast<unsigned>(blocks), kBlockThreads>>>(kernel, count);
}

void require(cudaError_t status, const std::string& what) {
  if (status != cudaSuccess) throw std::runtime_error(what + ": " + cudaGetErrorString(status));
}

// Managed memory, which the driver evicts for LibTorch's own. Freeing it waits for the GPU.
std::shared_ptr<void> allocate_managed(int index, std::size_t bytes) {
  void* memory = nullptr;
  cudaSetDevice(index);
  require(cudaMallocManaged(&memory, bytes), "the GPU cannot spill to the host");
  return {memory, [](void* held) { cudaFree(held); }};
}

}  // namespace

Opened open(Kind kind, int index) {
  Opened opened = kind == Kind::Mps ? open_mps() : open_cuda(index);
  int count = 0;
  cudaDeviceProp properties{};
  std::size_t free = 0;
  std::size_t total = 0;
  if (!opened.device || cudaGetDeviceCount(&count) != cudaSuccess ||
      cudaSetDevice(index % count) != cudaSuccess || cudaMemGetInfo(&free, &total) != cudaSuccess)
    return opened;
  opened.device->memory = static_cast<std::int64_t>(free);
  cudaGetDeviceProperties(&properties, index % count);
  opened.identity.assign(std::begin(properties.uuid.bytes), std::end(properties.uuid.bytes));
  if (properties.concurrentManagedAccess != 0) opened.device->allocate_pageable = allocate_managed;
  return opened;
}

bool has_kernels() { return true; }

// The default stream is also LibTorch's, which keeps the two in order.
void launch(int device, const Step& step, std::int64_t count) {
  if (count == 0) return;
  cudaSetDevice(device);
  std::visit([&](const auto& kernel) { start(kernel, count); }, step);
  require(cudaGetLastError(), "a CUDA kernel failed");
}

}  // namespace bitwright::gpu
