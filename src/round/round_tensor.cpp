#include "round/round_tensor.h"

#include "model/device.h"
#include "round/gpu_encode.h"

namespace bitwright {
namespace {

template <class T>
std::vector<T> download(const Tensor& tensor) {
  const Tensor copy = to_host(tensor);
  const std::span values = elements<T>(copy);
  return {values.begin(), values.end()};
}

// There are no kernels for codebooks.
bool stays_on_host(const Codec& codec, const Tensor& weights) {
  return weights.is_cpu() || codec.plain || codec.codebook != nullptr;
}

}  // namespace

RoundedTensor round_tensor(const Codec& codec, const Tensor& weights,
                           const EncodeOptions& options) {
  if (stays_on_host(codec, weights)) {
    const Tensor source = weights.cpu();
    Quantized quantized = encode(codec, elements(source), weights.size(1), options);
    const Tensor decoded = at::empty_like(source);
    decode(quantized, elements(decoded));
    return {.quantized = std::move(quantized), .decoded = decoded.to(weights.device())};
  }
  const GpuRounded rounded = encode_on_gpu(codec, weights, options);
  // A GPU has threads to spare for every row, so ranks do not split them, and need only agree.
  if (options.ranks != nullptr) take_from_leader(*options.ranks, rounded.decoded);
  return {.quantized = {.codec = codec,
                        .rows = weights.size(0),
                        .cols = weights.size(1),
                        .codes = download<std::uint8_t>(rounded.codes),
                        .scales = download<float>(rounded.scales),
                        .offsets = download<float>(rounded.offsets),
                        .block_scales = download<float>(rounded.block_scales),
                        .block_offsets = download<float>(rounded.block_offsets),
                        .global_scale = rounded.global_scale},
          .decoded = rounded.decoded};
}

Tensor rounded_values(const Codec& codec, const Tensor& weights, const EncodeOptions& options) {
  if (stays_on_host(codec, weights)) return round_tensor(codec, weights, options).decoded;
  return encode_on_gpu(codec, weights, options).decoded;
}

}  // namespace bitwright
