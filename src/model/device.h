#pragma once

#include <functional>

#include "base/context.h"
#include "model/torch.h"

// Weights, activations, statistics and token ids all live on the run's device, so a new tensor must
// be made with on_device or from another's options.

namespace bitwright {

inline at::TensorOptions on_device(const Context& context, at::ScalarType type = at::kFloat) {
  return at::device(at::Device(context.device.name)).dtype(type);
}

/// Neither copies what is already in place.
inline Tensor to_device(const Context& context, const Tensor& tensor) {
  return tensor.to(at::Device(context.device.name));
}
inline Tensor to_host(const Tensor& tensor) { return tensor.contiguous().cpu(); }

/// at::take, which Apple's GPUs lack.
inline Tensor picked(const Tensor& all, const Tensor& places) {
  return all.flatten().index_select(0, places.flatten()).view(places.sizes());
}

/// Lets the CPU change a contiguous tensor's elements, wherever it lives.
void edit_on_host(const Tensor& tensor, const std::function<void(const Tensor&)>& edit);

/// Ranks::sum and Ranks::copy_from_leader, for float32 tensors.
void add_other_ranks(const Ranks& ranks, const Tensor& tensor);
void take_from_leader(const Ranks& ranks, const Tensor& tensor);

}  // namespace bitwright
