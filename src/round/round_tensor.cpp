#include "round/round_tensor.h"

#include "base/parallel.h"
#include "codec/tile_grid.h"
#include "gpu/gpu.h"
#include "model/device.h"
#include "round/gpu_encode.h"
#include "round/rotated.h"

namespace bitwright {
namespace {

constexpr std::array kGrids{&Quantized::scales, &Quantized::offsets, &Quantized::block_scales,
                            &Quantized::block_offsets};

template <class T>
std::vector<T> download(const Tensor& tensor) {
  const Tensor copy = to_host(tensor);
  const std::span values = elements<T>(copy);
  return {values.begin(), values.end()};
}

RoundedTensor from_gpu(const RoundJob& job, const GpuRounded& rounded, bool with_codes) {
  if (rounded.overflows) return {.refusal = scales_refusal(job.codec)};
  RoundedTensor result{.quantized = {.codec = job.codec,
                                     .rows = job.weights.size(0),
                                     .cols = job.weights.size(1),
                                     .global_scale = rounded.global_scale},
                       .on_gpu = rounded.decoded};
  if (!with_codes) return result;
  result.quantized.codes = download<std::uint8_t>(rounded.codes);
  for (std::size_t i = 0; i < kGrids.size(); ++i)
    result.quantized.*kGrids[i] = download<float>(rounded.grids[i]);
  return result;
}

RoundedTensor round_on_cpu(const RoundJob& job) {
  try {
    return {encode(job.codec, elements(job.weights), job.weights.size(1), job.options)};
  } catch (const InputError& refusal) {
    return {.refusal = refusal};
  }
}

RoundJob in_stored_basis(const RoundJob& job) {
  if (!job.codec.rotation) return job;
  EncodeOptions options = job.options;
  if (const EncodeOptions* own = options.rotated) {
    options.importance = own->importance;
    options.columns = own->columns;
    options.groups = own->groups;
    options.lopsided = own->lopsided;
  } else if (!options.importance.empty()) {
    fail("{} is rotated, and its statistics are not", job.codec.name);
  }
  return {job.codec, rotated(*job.codec.rotation, job.weights), options};
}

std::vector<RoundedTensor> round_all(std::span<const RoundJob> jobs, bool with_codes) {
  std::vector<RoundJob> on_cpu;
  std::vector<RoundJob> on_gpu;
  std::vector<std::size_t> cpu_places;
  std::vector<std::size_t> gpu_places;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const auto [codec, given, options] = in_stored_basis(jobs[i]);
    const Tensor weights = codec.plain ? given.cpu() : to_rounder(given);
    (weights.is_cpu() ? on_cpu : on_gpu).push_back({codec, weights, options});
    (weights.is_cpu() ? cpu_places : gpu_places).push_back(i);
  }
  std::vector<RoundedTensor> results(jobs.size());
  const std::vector<GpuRounded> rounded = encode_on_gpu(on_gpu);
  for (std::size_t i = 0; i < on_gpu.size(); ++i)
    results[gpu_places[i]] = from_gpu(on_gpu[i], rounded[i], with_codes);
  parallel_for(std::ssize(on_cpu),
               [&](std::int64_t i) { results[cpu_places[i]] = round_on_cpu(on_cpu[i]); });
  return results;
}

void merge_rows(const Ranks& ranks, const Codec& codec, RoundedTensor& own) {
  if (!ranks.all(!own.refusal)) own = {.refusal = scales_refusal(codec)};
  if (own.refusal) return;
  own.on_gpu.reset();
  ranks.merge(std::as_writable_bytes(std::span(own.quantized.codes)));
  for (const auto grid : kGrids) {
    if (codec.group_rows > 1 && grid == &Quantized::scales) {  // each rank has fitted them all
      ranks.copy_from_leader(own.quantized.scales);
    } else {
      ranks.merge(std::as_writable_bytes(std::span(own.quantized.*grid)));
    }
  }
}

}  // namespace

Tensor to_rounder(const Tensor& tensor) { return gpu::has_kernels() ? tensor : tensor.cpu(); }

Tensor RoundedTensor::decoded(at::Device device) const {
  const auto& rotation = quantized.codec.rotation;
  if (on_gpu.defined()) return rotation ? unrotated(*rotation, on_gpu) : on_gpu;
  const Tensor values = at::empty({quantized.rows, quantized.cols});
  decode(quantized, elements(values));
  return values.to(device);
}

std::vector<RoundedTensor> round_tensors(std::span<const RoundJob> jobs, const Ranks& ranks) {
  std::vector<RoundJob> shared(jobs.begin(), jobs.end());
  Share share = ranks.own;
  for (RoundJob& job : shared) {
    job.options.share = share;
    share.index = (share.index + 1) % share.count;  // or one rank would get every first block
  }
  std::vector<RoundedTensor> results = round_all(shared, /*with_codes=*/true);
  for (std::size_t i = 0; ranks.count() > 1 && i < jobs.size(); ++i) {
    if (!jobs[i].codec.plain) merge_rows(ranks, jobs[i].codec, results[i]);
  }
  return results;
}

std::vector<Tensor> rounded_values(std::span<const RoundJob> jobs) {
  std::vector<RoundedTensor> results = round_all(jobs, /*with_codes=*/false);
  std::vector<Tensor> values(jobs.size());
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const RoundedTensor result = std::move(results[i]);
    if (!result.refusal) values[i] = result.decoded(jobs[i].weights.device());
  }
  return values;
}

Tensor rounded_values(const Codec& codec, const Tensor& weights, const EncodeOptions& options) {
  const std::array jobs{RoundJob{codec, weights, options}};
  const std::vector<RoundedTensor> results = round_all(jobs, /*with_codes=*/false);
  if (const auto& refusal = results.front().refusal) throw InputError(*refusal);
  return results.front().decoded(weights.device());
}

}  // namespace bitwright
