#include "round/gpu_encode.h"

#include "gpu/steps.h"
#include "model/device.h"
#include "round/gpu_batch.h"

namespace bitwright {
namespace {

// What decides a job's launches.
struct Way {
  std::int64_t cols;
  bool words;
  bool feeds_back;
  bool refits;

  auto operator<=>(const Way&) const = default;
};

Way way_of(const RoundJob& job) {
  const bool words = job.codec.codebook != nullptr;
  const bool feeds_back = words ? job.options.groups != nullptr : job.options.columns != nullptr;
  return {job.weights.size(1), words, feeds_back, feeds_back && !words && job.options.refit};
}

// Few panels make few launches, and narrow ones leave most of the work to products. Every group
// that is not a whole row divides one.
std::int64_t panel_width(std::int64_t cols) {
  constexpr std::int64_t kWidestGroup = 128;
  const std::int64_t panels = cols <= 4096 ? 4 : 8;
  return ((cols - 1) / (panels * kWidestGroup) + 1) * kWidestGroup;
}

class BatchEncoder {
 public:
  BatchEncoder(const GpuBatch& batch, const Way& way)
      : batch_(batch),
        way_(way),
        target_(working(true)),
        levels_(working(true)),
        errors_(working(true)),
        pull_(working(way.feeds_back)),
        h_q_(working(way.refits)),
        h_1_(working(way.refits)),
        feedback_(way.feeds_back ? stacked(&gpu::Member::feedback) : Tensor()),
        hessian_(way.refits ? stacked(&gpu::Member::hessian) : Tensor()) {}

  void round_tile(std::int64_t tile) const {
    const gpu::Rows rows = describe(tile);
    const std::int64_t weights = rows.count * rows.cols;
    const std::int64_t grids = rows.count * rows.most_groups;
    launch(gpu::Aim{rows}, weights);
    launch(gpu::FitGrids{rows}, grids);
    if (any([](const gpu::Member& member) { return member.groups_in_block > 0; }))
      launch(gpu::FitBlocks{rows}, grids);
    if (!way_.words) launch(gpu::StoreGrids{rows}, grids);
    if (way_.feeds_back || way_.words) {
      sweep(rows);
    } else {
      launch(gpu::RoundPlainly{rows}, weights);
    }
    launch(gpu::Decode{rows}, weights);
    if (!way_.refits) return;
    refit(rows);
    launch(gpu::Decode{rows}, weights);
  }

 private:
  // [H][rows of each][cols]
  [[nodiscard]] Tensor working(bool needed) const {
    const std::int64_t hessians = std::ssize(batch_.leaders);
    return needed
               ? batch_.places.new_zeros({hessians, batch_.rows / hessians, way_.cols}, at::kFloat)
               : Tensor();
  }

  [[nodiscard]] Tensor stacked(const float* gpu::Member::* matrix) const {
    std::vector<Tensor> all;
    all.reserve(batch_.leaders.size());
    for (const std::size_t leader : batch_.leaders) {
      all.push_back(
          borrowed(batch_.members[leader].*matrix, {1, way_.cols, way_.cols}, target_.device()));
    }
    return all.size() == 1 ? all.front() : at::cat(all);
  }

  [[nodiscard]] gpu::Rows describe(std::int64_t tile) const {
    return {.members = gpu_address<gpu::Member>(batch_.members_on_gpu),
            .places = gpu_address<gpu::Place>(batch_.places),
            .tile = tile,
            .count = batch_.rows,
            .cols = way_.cols,
            .most_groups = std::ranges::max(batch_.members, {}, &gpu::Member::groups).groups,
            .target = gpu_address(target_),
            .levels = gpu_address(levels_),
            .errors = gpu_address(errors_),
            .pull = gpu_address(pull_),
            .h_q = gpu_address(h_q_),
            .h_1 = gpu_address(h_1_)};
  }

  [[nodiscard]] bool any(bool (*holds)(const gpu::Member&)) const {
    return std::ranges::any_of(batch_.members, holds);
  }

  void launch(const gpu::Step& step, std::int64_t count) const {
    gpu::launch(target_.get_device(), step, count);
  }

  // out[first:end] = matrix[first:end, :depth] in[:depth], for each row
  static void multiply(const Tensor& out, const Tensor& matrix, const Tensor& in,
                       std::int64_t first, std::int64_t end, std::int64_t depth) {
    out.slice(2, first, end)
        .baddbmm_(in.slice(2, 0, depth), matrix.slice(1, first, end).slice(2, 0, depth).mT(),
                  /*beta=*/0);
  }

  void sweep(const gpu::Rows& rows) const {
    const std::int64_t width = way_.feeds_back ? panel_width(rows.cols) : rows.cols;
    for (std::int64_t first = 0; first < rows.cols; first += width) {
      const std::int64_t end = std::min(rows.cols, first + width);
      if (first > 0) multiply(pull_, feedback_, errors_, first, end, first);
      launch(way_.words ? gpu::Step(gpu::SweepWords{{}, rows, first, end})
                        : gpu::Step(gpu::Sweep{{}, rows, first, end}),
             rows.count);
    }
  }

  void refit(const gpu::Rows& rows) const {
    const std::int64_t cols = rows.cols;
    if (any([](const gpu::Member& member) { return member.own_grids && member.groups == 1; })) {
      multiply(pull_, hessian_, errors_, 0, cols, cols);
      multiply(h_q_, hessian_, levels_, 0, cols, cols);
      h_1_.copy_(hessian_.sum(1, /*keepdim=*/true));
      launch(gpu::RefitRows{{}, rows}, rows.count);
    }
    for (std::int64_t first = 0; first < cols; first += panel_width(cols)) {
      const std::int64_t end = std::min(cols, first + panel_width(cols));
      multiply(pull_, hessian_, errors_, first, end, cols);
      launch(gpu::Refit{{}, rows, first, end}, rows.count);
    }
  }

  const GpuBatch& batch_;
  Way way_;
  Tensor target_;
  Tensor levels_;
  Tensor errors_;
  Tensor pull_;
  Tensor h_q_;
  Tensor h_1_;
  Tensor feedback_;  // [H][cols][cols], as is the next
  Tensor hessian_;
};

}  // namespace

std::vector<GpuRounded> encode_on_gpu(std::span<const RoundJob> jobs) {
  std::vector<GpuRounded> results(jobs.size());
  std::map<Way, std::pair<std::vector<const RoundJob*>, std::vector<GpuRounded*>>> batches;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    auto& [alike, places] = batches[way_of(jobs[i])];
    alike.push_back(&jobs[i]);
    places.push_back(&results[i]);
  }
  for (const auto& [way, lists] : batches) {
    const GpuBatch batch(lists.first, lists.second);
    if (batch.tiles == 0) continue;  // all its blocks fell to other ranks
    const BatchEncoder encoder(batch, way);
    for (std::int64_t tile = 0; tile < batch.tiles; ++tile) encoder.round_tile(tile);
    const Tensor overflows = to_host(batch.overflows);
    for (std::size_t i = 0; i < lists.second.size(); ++i)
      lists.second[i]->overflows |= elements<int>(overflows)[i] != 0;
  }
  return results;
}

}  // namespace bitwright
