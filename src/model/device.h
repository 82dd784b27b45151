#pragma once

#include <functional>

#include "model/torch.h"

// Where passes run: see use_device in machine.h. Weights, activations, statistics and token ids all
// live there, so a new tensor must be made with on_device or from another's options.

namespace bitwright {

at::Device device();

inline at::TensorOptions on_device(at::ScalarType type = at::kFloat) {
  return at::device(device()).dtype(type);
}

/// Neither copies what is already in place.
inline Tensor to_device(const Tensor& tensor) { return tensor.to(device()); }
inline Tensor to_host(const Tensor& tensor) { return tensor.contiguous().cpu(); }

/// Lets the CPU change a contiguous tensor's elements, wherever it lives.
void edit_on_host(const Tensor& tensor, const std::function<void(const Tensor&)>& edit);

/// The exchanges of base/ranks.h, for float32 tensors.
void add_other_ranks(const Tensor& tensor);
void take_from_leader(const Tensor& tensor);

}  // namespace bitwright
