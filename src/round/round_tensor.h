#pragma once

#include <optional>

#include "base/error.h"
#include "base/ranks.h"
#include "codec/encode.h"
#include "model/torch.h"

// `encode` for tensors, on whichever device rounds them.
namespace bitwright {

/// Where the rounder works on it: a GPU that has our kernels keeps it, and otherwise the CPU does.
Tensor to_rounder(const Tensor& tensor);

/// A contiguous float32 matrix in the source's basis, as the decoded result is too. The importance
/// and the column feedback of its options must point into the rounder's memory, as InputFactor's
/// do.
struct RoundJob {
  const Codec& codec;
  Tensor weights;
  EncodeOptions options;
};

struct RoundedTensor {
  Quantized quantized;
  Tensor on_gpu;                      ///< its values, if a GPU has them already
  std::optional<InputError> refusal;  ///< in place of those, if the codec cannot hold the weights

  [[nodiscard]] Tensor decoded(at::Device device) const;
};

/// Rounds all of them together: in one pool of threads, or in a GPU's same launches. Each rank must
/// make the call, and rounds some of the rows.
std::vector<RoundedTensor> round_tensors(std::span<const RoundJob> jobs, const Ranks& ranks = {});

/// The decoded weights alone, which spares a GPU the copy of the codes. Undefined for a refusal.
std::vector<Tensor> rounded_values(std::span<const RoundJob> jobs);

/// For one matrix. Throws a refusal.
Tensor rounded_values(const Codec& codec, const Tensor& weights, const EncodeOptions& options = {});

}  // namespace bitwright
