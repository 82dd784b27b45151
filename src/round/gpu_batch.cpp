#include "round/gpu_batch.h"

#include <numeric>

#include "codec/feedback.h"
#include "codec/tile_grid.h"
#include "model/device.h"
#include "model/fused.h"

namespace bitwright {
namespace {

using kernels::kTileRows;

using BlockPlaces = std::vector<gpu::Place>;

template <class T>
Tensor upload(std::span<const T> values, at::Device device) {
  static_assert(std::is_trivially_copyable_v<T>);
  const auto bytes = static_cast<std::int64_t>(values.size_bytes());
  return at::from_blob(const_cast<T*>(values.data()), {bytes}, at::kByte).to(device);
}

// The sizes of GpuRounded's decoded weights and grids.
std::array<std::int64_t, 5> float_counts(const RoundJob& job) {
  const std::int64_t size = job.weights.numel();
  const std::int64_t groups = job.weights.size(0) * job.codec.groups_in_row(job.weights.size(1));
  const std::int64_t blocks = job.codec.has_block_scales() ? size / job.codec.block : 0;
  return {size, groups, groups, blocks, blocks};
}

// Two allocations serve all, since clearing each would be a launch.
void allocate(std::span<const RoundJob* const> jobs, std::span<GpuRounded* const> results) {
  std::vector<std::int64_t> floats;
  std::vector<std::int64_t> bytes;
  for (const RoundJob* job : jobs) {
    std::ranges::copy(float_counts(*job), std::back_inserter(floats));
    bytes.push_back(job->weights.numel());
  }
  const auto zeros = [&](const std::vector<std::int64_t>& sizes, at::ScalarType type) {
    return jobs.front()
        ->weights.new_zeros(std::reduce(sizes.begin(), sizes.end()), type)
        .split_with_sizes(sizes);
  };
  const std::vector<Tensor> values = zeros(floats, at::kFloat);
  const std::vector<Tensor> codes = zeros(bytes, at::kByte);
  auto next = values.begin();
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    results[i]->codes = codes[i];
    results[i]->decoded = next++->view(jobs[i]->weights.sizes());
    for (Tensor& grid : results[i]->grids) grid = *next++;
  }
}

// These are few, and the CPU fits them.
void fit_shared_scales(const RoundJob& job, const float* importance, GpuRounded& result) {
  const Tensor weighing = to_host(borrowed(importance, job.weights.size(1), job.weights.device()));
  try {
    result.grids[0].copy_(at::tensor(fit_shared_scales(job.codec, elements(to_host(job.weights)),
                                                       elements(weighing), job.options.search)));
  } catch (const InputError&) {
    result.overflows = true;
  }
}

// The job's share of its blocks. Rows that do not feed each other make blocks of one tile.
void add_blocks(const RoundJob& job, std::int32_t member, std::vector<BlockPlaces>& blocks) {
  const EncodeOptions& options = job.options;
  const RowFeedback plain = independent_rows(options.rows == nullptr ? job.weights.size(0) : 0,
                                             std::numeric_limits<int>::max());
  std::int64_t index = 0;
  std::int64_t shares = 0;
  for (const auto& [order, feedback] : (options.rows == nullptr ? plain : *options.rows).blocks) {
    if (options.share.has(index++)) {
      BlockPlaces& places = blocks.emplace_back();
      for (const std::int32_t row : order) {
        const std::int64_t top = std::ssize(places) / kTileRows * kTileRows;
        places.push_back({member, row, feedback.empty() ? -1 : shares + top * std::ssize(order)});
      }
    }
    shares += std::ssize(feedback);
  }
}

}  // namespace

Tensor borrowed(const float* data, at::IntArrayRef sizes, at::Device device) {
  return at::for_blob(const_cast<float*>(data), sizes)
      .options(at::device(device).dtype(at::kFloat))
      .target_device(device)
      .make_tensor();
}

template <class T>
const T* GpuBatch::keep(std::span<const T> values) {
  return values.empty() ? nullptr : gpu_address<T>(kept_.emplace_back(upload(values, device_)));
}

GpuBatch::GpuBatch(std::span<const RoundJob* const> jobs, std::span<GpuRounded* const> results)
    : overflows(jobs.front()->weights.new_zeros(std::ssize(jobs), at::kInt)),
      device_(overflows.device()) {
  allocate(jobs, results);
  for (std::size_t i = 0; i < jobs.size(); ++i) members.push_back(describe(*jobs[i], *results[i]));
  members_on_gpu = upload<gpu::Member>(members, device_);
  schedule(jobs);
}

gpu::Member GpuBatch::describe(const RoundJob& job, GpuRounded& result) {
  const auto& [codec, weights, options] = job;
  const std::int64_t cols = weights.size(1);
  require_encodable(codec, cols, options);
  const bool own_range = codec.has_global_scale() && options.largest == 0;
  result.global_scale =
      global_scale_for(codec, own_range ? largest_element(weights) : options.largest);
  std::vector<float> shares;
  if (options.rows != nullptr) {
    for (const RowFeedback::Block& block : options.rows->blocks)
      shares.insert(shares.end(), block.feedback.begin(), block.feedback.end());
  }
  gpu::Member member{.storage = GridStorage(codec, result.global_scale, options.tries_for(codec)),
                     .nearest = gpu::lane::Nearest(codec.levels),
                     .group = codec.group_width(cols),
                     .groups = codec.groups_in_row(cols),
                     .groups_in_block = codec.has_block_scales() ? codec.block / codec.group : 0,
                     .own_grids = codec.group_rows == 1,
                     .search = options.search,
                     .weights = gpu_address(weights),
                     .importance = options.importance.empty()
                                       ? gpu_address(kept_.emplace_back(weights.new_ones(cols)))
                                       : options.importance.data(),
                     .shares = keep<float>(shares),
                     .codes = gpu_address<std::uint8_t>(result.codes),
                     .decoded = gpu_address(result.decoded),
                     .scales = gpu_address(result.grids[0]),
                     .offsets = gpu_address(result.grids[1]),
                     .block_scales = gpu_address(result.grids[2]),
                     .block_offsets = gpu_address(result.grids[3]),
                     .overflow = gpu_address<int>(overflows) + members.size()};
  if (const kernels::Codebook* book = codec.codebook) {
    member.words = {keep<float>(book->words),
                    static_cast<int>(book->halves.size()),
                    book->width,
                    book->spelling,
                    book->strength,
                    book->reach};
    if (const GroupFeedback* groups = options.groups) {
      member.importance = groups->pivots.data();
      member.order = groups->order.data();
      member.feedback = groups->feedback;
    }
  } else if (const ColumnFeedback* columns = options.columns) {
    member.order = columns->order.data();
    member.feedback = columns->feedback;
    member.hessian = columns->hessian;
  }
  if (!member.own_grids) fit_shared_scales(job, member.importance, result);
  return member;
}

void GpuBatch::schedule(std::span<const RoundJob* const> jobs) {
  std::vector<std::vector<BlockPlaces>> by_hessian;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const std::size_t found =
        std::ranges::find(leaders, members[i].feedback,
                          [&](std::size_t leader) { return members[leader].feedback; }) -
        leaders.begin();
    if (found == leaders.size()) leaders.push_back(i);
    by_hessian.resize(leaders.size());
    add_blocks(*jobs[i], static_cast<std::int32_t>(i), by_hessian[found]);
  }
  std::int64_t most_blocks = 0;
  for (const std::vector<BlockPlaces>& blocks : by_hessian) {
    most_blocks = std::max<std::int64_t>(most_blocks, std::ssize(blocks));
    for (const BlockPlaces& block : blocks)
      tiles = std::max<std::int64_t>(tiles, (std::ssize(block) + kTileRows - 1) / kTileRows);
  }
  rows = std::ssize(leaders) * most_blocks * kTileRows;
  std::vector<gpu::Place> all(tiles * rows);
  for (std::int64_t h = 0; h < std::ssize(by_hessian); ++h) {
    std::int64_t first = h * most_blocks * kTileRows;
    for (const BlockPlaces& block : by_hessian[h]) {
      for (std::int64_t i = 0; i < std::ssize(block); ++i)
        all[i / kTileRows * rows + first + i % kTileRows] = block[i];
      first += kTileRows;
    }
  }
  if (!all.empty()) places = upload<gpu::Place>(all, device_);
}

}  // namespace bitwright
