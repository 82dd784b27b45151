#pragma once

#include "gpu/rows.h"
#include "round/gpu_encode.h"

namespace bitwright {

/// Matrices of one width, laid out for the GPU's kernels. Rows that share an H lie together, and
/// each H has equally many, so that one batched product serves all.
struct GpuBatch {
  /// Gives `results` their memory.
  GpuBatch(std::span<const RoundJob* const> jobs, std::span<GpuRounded* const> results);

  std::vector<gpu::Member> members;
  std::vector<std::size_t> leaders;  ///< a member for each H
  std::int64_t tiles = 0;            ///< in the longest block
  std::int64_t rows = 0;             ///< at work at once, with the padding

  Tensor members_on_gpu;
  Tensor places;     ///< gpu::Place [tiles][rows]
  Tensor overflows;  ///< int32, for each member

 private:
  gpu::Member describe(const RoundJob& job, GpuRounded& result);
  void schedule(std::span<const RoundJob* const> jobs);
  template <class T>
  const T* keep(std::span<const T> values);

  at::Device device_;
  std::vector<Tensor> kept_;  // what the members point to
};

template <class T = float>
T* gpu_address(const Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  TORCH_INTERNAL_ASSERT(tensor.is_contiguous() && !tensor.is_cpu());
  return static_cast<T*>(tensor.data_ptr());
}

/// A GPU's memory, as a tensor that does not own it.
Tensor borrowed(const float* data, at::IntArrayRef sizes, at::Device device);

}  // namespace bitwright
