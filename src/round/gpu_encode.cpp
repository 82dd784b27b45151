#include "round/gpu_encode.h"

#include "base/error.h"
#include "codec/feedback.h"
#include "codec/tile_grid.h"
#include "gpu/steps.h"
#include "model/device.h"

namespace bitwright {
namespace {

using kernels::kTileRows;

constexpr std::int64_t kPanel = 64;
constexpr std::array kArrays{&GpuRounded::decoded,      &GpuRounded::codes,
                             &GpuRounded::scales,       &GpuRounded::offsets,
                             &GpuRounded::block_scales, &GpuRounded::block_offsets};

template <class T = float>
T* address(const Tensor& tensor) {
  TORCH_INTERNAL_ASSERT(tensor.is_contiguous() && !tensor.is_cpu());
  return tensor.data_ptr<T>();
}

Tensor borrowed(const float* data, at::IntArrayRef sizes, at::Device device) {
  return at::for_blob(const_cast<float*>(data), sizes)
      .options(at::device(device).dtype(at::kFloat))
      .target_device(device)
      .make_tensor();
}

// What all the rows of a matrix share.
struct Task {
  const Codec& codec;
  const EncodeOptions& options;
  Tensor importance;
  float global_scale;
  Tensor overflow;
};

// Rounds rows that do not feed each other, all at once.
class RowsEncoder {
 public:
  RowsEncoder(const Task& task, const Tensor& target)
      : task_(task),
        weights_(target.t().contiguous()),
        levels_(at::empty_like(weights_)),
        errors_(at::zeros_like(weights_)),
        out_(allocate()),
        rows_(describe()) {}

  // `shared_scales` is [rows, groups] for a codec whose groups span rows, and otherwise undefined.
  GpuRounded run(const Tensor& shared_scales) {
    if (shared_scales.defined()) {
      out_.scales.copy_(shared_scales.t());
    } else {
      launch(gpu::FitGrids{rows_, task_.options.search}, out_.scales.numel());
      launch(gpu::FitBlocks{rows_}, out_.block_scales.numel());
      launch(gpu::StoreGrids{rows_, task_.options.search}, out_.scales.numel());
    }
    if (const ColumnFeedback* columns = task_.options.columns) {
      sweep(*columns);
      if (task_.options.refit) refit(columns->hessian);
    } else {
      launch(gpu::RoundPlainly{rows_}, weights_.numel());
    }
    decode();
    GpuRounded by_rows = out_;
    for (const auto array : kArrays) by_rows.*array = (out_.*array).t().contiguous();
    return by_rows;
  }

 private:
  [[nodiscard]] GpuRounded allocate() const {
    const Codec& codec = task_.codec;
    const std::int64_t cols = weights_.size(0);
    const std::int64_t blocks = codec.has_block_scales() ? cols / codec.block : 0;
    const auto zeros = [&](std::int64_t lines) {
      return weights_.new_zeros({lines, weights_.size(1)});
    };
    return {.decoded = at::empty_like(weights_),
            .codes = at::empty_like(weights_, at::kByte),
            .scales = zeros(codec.groups_in_row(cols)),
            .offsets = zeros(codec.groups_in_row(cols)),
            .block_scales = zeros(blocks),
            .block_offsets = zeros(blocks),
            .global_scale = task_.global_scale};
  }

  [[nodiscard]] gpu::Rows describe() const {
    const Codec& codec = task_.codec;
    return {.storage = GridStorage(codec, task_.global_scale),
            .nearest = gpu::lane::Nearest(codec.levels),
            .count = weights_.size(1),
            .cols = weights_.size(0),
            .group = codec.group_width(weights_.size(0)),
            .groups_in_block = codec.has_block_scales() ? codec.block / codec.group : 0,
            .importance = address(task_.importance),
            .weights = address(weights_),
            .levels = address(levels_),
            .errors = address(errors_),
            .scales = address(out_.scales),
            .offsets = address(out_.offsets),
            .block_scales = address(out_.block_scales),
            .block_offsets = address(out_.block_offsets),
            .overflow = address<int>(task_.overflow)};
  }

  void launch(const gpu::Step& step, std::int64_t threads) const {
    gpu::launch(weights_.get_device(), step, threads);
  }

  void decode() const {
    launch(gpu::Decode{rows_, address<std::uint8_t>(out_.codes), address(out_.decoded)},
           weights_.numel());
  }

  // sums[end:last] += matrix[end:last, first:end] sums[first:end]
  static void pass_on(const Tensor& matrix, const Tensor& sums, std::int64_t first,
                      std::int64_t end, std::int64_t last) {
    if (end == last) return;
    sums.slice(0, end, last)
        .addmm_(matrix.slice(0, end, last).slice(1, first, end), sums.slice(0, first, end));
  }

  void sweep(const ColumnFeedback& columns) const {
    const Tensor feedback = borrowed(columns.feedback, {rows_.cols, rows_.cols}, weights_.device());
    for (std::int64_t first = 0; first < rows_.cols; first += kPanel) {
      const std::int64_t end = std::min(rows_.cols, first + kPanel);
      launch(gpu::Sweep{rows_, columns.order.data(), columns.feedback, first, end}, rows_.count);
      pass_on(feedback, errors_, first, end, rows_.cols);
    }
  }

  void refit(const float* hessian) const {
    const Tensor h = borrowed(hessian, {rows_.cols, rows_.cols}, weights_.device());
    const Tensor h_q = at::empty_like(weights_);
    const Tensor h_1 = at::empty_like(task_.importance);
    const Tensor pull = at::empty_like(weights_);
    const bool own_grids = task_.codec.group_rows == 1;
    decode();
    if (own_grids)
      launch(gpu::GroupProducts{rows_, hessian, address(h_q), address(h_1)}, h_q.numel());
    for (std::int64_t start = 0; start < rows_.cols; start += rows_.group) {
      const std::int64_t last = std::min(rows_.cols, start + rows_.group);
      pull.slice(0, start, last).addmm_(h.slice(0, start, last), errors_, /*beta=*/0);
      if (own_grids) {
        launch(gpu::RefitGroup{rows_, address(h_q), address(h_1), address(pull), start, last},
               rows_.count);
      }
      for (std::int64_t first = start; first < last; first += kPanel) {
        const std::int64_t end = std::min(last, first + kPanel);
        launch(gpu::Descend{rows_, hessian, address(pull), first, end}, rows_.count);
        pass_on(h, pull, first, end, last);
      }
    }
  }

  const Task& task_;
  Tensor weights_;  // this and the rest have the row as their last axis
  Tensor levels_;
  Tensor errors_;
  GpuRounded out_;
  gpu::Rows rows_;
};

// RowFeedback's blocks, padded to one size. A padded place repeats a row, and feeds nothing.
struct Schedule {
  Tensor rows;    // [tiles, blocks, 16]
  Tensor shares;  // [tiles, blocks, places, 16]
  Tensor places;  // where each row of the matrix is in `rows`
};

Schedule schedule(const RowFeedback& feedback, std::int64_t rows, at::Device device) {
  const std::int64_t blocks = std::ssize(feedback.blocks);
  std::int64_t tiles = 0;
  for (const auto& block : feedback.blocks)
    tiles = std::max(tiles, (std::ssize(block.order) + kTileRows - 1) / kTileRows);
  const Tensor order = at::zeros({tiles, blocks, kTileRows}, at::kLong);
  const Tensor shares = at::zeros({tiles, blocks, tiles * kTileRows, kTileRows});
  const Tensor places = at::empty(rows, at::kLong);
  for (std::int64_t b = 0; b < blocks; ++b) {
    const RowFeedback::Block& block = feedback.blocks[b];
    const std::int64_t size = std::ssize(block.order);
    for (std::int64_t i = 0; i < size; ++i) {
      const std::int64_t place = (i / kTileRows * blocks + b) * kTileRows + i % kTileRows;
      elements<std::int64_t>(order)[place] = block.order[i];
      elements<std::int64_t>(places)[block.order[i]] = place;
    }
    for (std::int64_t top = 0; top * size < std::ssize(block.feedback); top += kTileRows) {
      std::copy_n(&block.feedback[top * size], top * kTileRows,
                  elements(shares[top / kTileRows][b]).begin());
    }
  }
  return {.rows = order.to(device), .shares = shares.to(device), .places = places.to(device)};
}

// Tile t of every block is rounded in one go, once the errors of those before it are known.
GpuRounded encode_by_tiles(const Task& task, const Tensor& weights, const Tensor& shared_scales) {
  const Schedule plan = schedule(*task.options.rows, weights.size(0), weights.device());
  const std::int64_t blocks = plan.rows.size(1);
  const Tensor errors = weights.new_empty({blocks, plan.shares.size(2), weights.size(1)});
  std::vector<GpuRounded> parts;
  for (std::int64_t t = 0; t < plan.rows.size(0); ++t) {
    const Tensor rows = plan.rows[t].flatten();
    const Tensor own = weights.index_select(0, rows).view({blocks, kTileRows, -1});
    const std::int64_t done = t * kTileRows;
    const Tensor target =
        t == 0 ? own
               : own.baddbmm(plan.shares[t].narrow(1, 0, done).mT(), errors.narrow(1, 0, done));
    const Tensor scales = shared_scales.defined() ? shared_scales.index_select(0, rows) : Tensor();
    parts.push_back(RowsEncoder(task, target.flatten(0, 1)).run(scales));
    errors.narrow(1, done, kTileRows).copy_(own - parts.back().decoded.view_as(own));
  }
  GpuRounded whole{.global_scale = task.global_scale};
  for (const auto array : kArrays) {
    std::vector<Tensor> pieces;
    pieces.reserve(parts.size());
    for (GpuRounded& part : parts) pieces.push_back(std::move(part.*array));
    whole.*array = at::cat(pieces).index_select(0, plan.places);
  }
  return whole;
}

// These are few, and the CPU fits them.
Tensor shared_scales_of(const Task& task, const Tensor& weights) {
  if (task.codec.group_rows == 1) return {};
  const std::vector<float> scales =
      fit_shared_scales(task.codec, elements(to_host(weights)), elements(to_host(task.importance)),
                        task.options.search);
  return at::tensor(scales).view({weights.size(0), -1}).to(weights.device());
}

}  // namespace

GpuRounded encode_on_gpu(const Codec& codec, const Tensor& weights, const EncodeOptions& options) {
  const std::int64_t cols = weights.size(1);
  if (cols % codec.block != 0) fail("{} cannot hold rows of {} weights", codec.name, cols);
  const bool own_range = codec.has_global_scale() && options.largest == 0;
  const Task task{.codec = codec,
                  .options = options,
                  .importance = options.importance.empty()
                                    ? weights.new_ones(cols)
                                    : borrowed(options.importance.data(), cols, weights.device()),
                  .global_scale = global_scale_for(
                      codec, own_range ? weights.abs().max().item<float>() : options.largest),
                  .overflow = weights.new_zeros(1, at::kInt)};
  const Tensor shared_scales = shared_scales_of(task, weights);
  GpuRounded rounded = options.rows == nullptr ? RowsEncoder(task, weights).run(shared_scales)
                                               : encode_by_tiles(task, weights, shared_scales);
  if (task.overflow.item<int>() != 0) refuse_scales(codec);
  return rounded;
}

}  // namespace bitwright
