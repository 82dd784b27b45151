// The precompiled header: all of LibTorch that the project uses.
#ifndef BITWRIGHT_MODEL_TORCH_H
#define BITWRIGHT_MODEL_TORCH_H

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <filesystem>
#include <map>
#include <span>
#include <vector>

namespace bitwright {

using at::Tensor;

/// The elements of a contiguous tensor in the CPU's memory.
template <class T = float>
std::span<T> elements(const Tensor& tensor) {
  TORCH_INTERNAL_ASSERT(tensor.is_contiguous() && tensor.is_cpu());
  return {tensor.data_ptr<T>(), static_cast<std::size_t>(tensor.numel())};
}

}  // namespace bitwright

#endif
