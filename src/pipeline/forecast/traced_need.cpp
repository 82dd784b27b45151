#include "pipeline/forecast/traced_need.h"

#include <cmath>

#include "model/machine.h"

namespace bitwright {
namespace {

constexpr double kHelper = 40e6;          // with its libraries
constexpr double kForEachWord = 450;      // of a helper's vocabulary
constexpr double kGpuWorkspace = 1e9;     // an allowance, as for a checkpoint
constexpr double kLlamaSlowdown = 3;      // of the check, against our float32 products
constexpr double kOtherNodesShare = 0.6;  // the time of llama.cpp's segments, against the products'

double real(std::int64_t count) { return static_cast<double>(count); }

// Sums over the matrices in the layers. Each of a stack's experts counts by its share of the
// tokens.
struct Matrices {
  double passed = 0;   // weights that a token passes
  double squares = 0;  // the same for the widths of their Hessians, squared
  double swept = 0;    // weights times their rows' length
  double count = 0;
  double widest = 0;
  double tallest = 0;  // of a token's outputs
  double slab = 0;     // the most weights that are read at once
  double table = 0;
  double hidden = 0;
};

Matrices matrices_in(const NamedWeights& source, const Device& device) {
  const Extent model = source.extent();
  Matrices all;
  for (const auto& [role, tensor] : source.tensors()) {
    const auto [rows, cols] = tensor.shape;
    const bool routed = role.expert >= 0 && model.experts > 0;
    const double share = routed ? real(model.experts_used) / model.experts : 1;
    all.slab = std::max(all.slab, real(std::min(rows, rows_at_once(device, cols)) * cols));
    all.swept += real(rows * cols) * real(cols);
    if (role == kEmbedding) {
      all.table = real(rows * cols);
      all.hidden = real(cols);
    }
    if (is_table(role) || role == kHead) continue;
    all.passed += share * real(rows * cols);
    all.squares += (routed ? model.experts_used : 1) * real(cols * cols);
    all.count += 1;
    all.widest = std::max(all.widest, real(cols));
    all.tallest = std::max(all.tallest, share * real(rows));
  }
  return all;
}

ProbeText probe_text_of(const Workload& load) {
  return load.measures ? probe_text(load.statistics / load.window, load.window, load.method)
                       : ProbeText();
}

}  // namespace

LaneSizes lane_sizes(const llama::Schedule& schedule, int layers) {
  const double tokens = real(schedule.nodes[schedule.logits].sizes[1]);
  LaneSizes sizes{.lane = real(schedule.lane_bytes) / tokens,
                  .scratch = real(schedule.scratch_bytes - schedule.head_bytes) / tokens};
  for (const std::size_t cut : narrowest_cuts(schedule, layers))
    sizes.saved = std::max(sizes.saved, real(schedule.live_bytes(cut)) / tokens);
  for (std::size_t index = 0; index < schedule.stages.size(); ++index) {
    const llama::Stage& stage = schedule.stages[index];
    sizes.widest = std::max(sizes.widest, real(schedule.live_bytes(index)) / tokens);
    if (stage.keeps_hessian()) sizes.kept += 4 * std::pow(schedule.nodes[stage.input].sizes[0], 2);
  }
  return sizes;
}

LaneSizes guess_lane_sizes(const NamedWeights& source, std::int64_t window) {
  const Matrices all = matrices_in(source, {});
  const double lane = 4 * (3 * all.tallest + 3 * all.hidden + real(window));
  const double stream = 4 * all.hidden;
  return {.lane = lane,
          .widest = 8 * all.tallest + stream,
          .saved = 2 * stream,
          .scratch = lane,
          .kept = 4 * all.hidden * all.hidden};
}

MemoryNeed traced_memory_need(const Context& context, const NamedWeights& source,
                              const LaneSizes& sizes, const Workload& load, bool frugal) {
  constexpr double kLabels = 32;
  const Matrices all = matrices_in(source, context.device);
  const double vocabulary = real(source.extent().vocabulary);
  const double helper = kHelper + kForEachWord * vocabulary;
  const double window = real(load.window);
  const double batch = real(batch_tokens(context.device.is_gpu()));
  // Lanes, and the pages of those that a frugal run has mapped in either process.
  const auto resident = [&](double tokens) {
    return sizes.lane * (frugal ? std::min(tokens, 2 * std::max(batch, window)) : tokens);
  };
  const double on_device = 4 * (load.codebooks ? 5 : 4) * all.widest * all.widest + 18 * all.slab +
                           16 * batch * std::max(all.widest, all.tallest);
  const double products = context.device.memory == 0 ? on_device : 10 * all.slab;

  const ProbeText text = probe_text_of(load);
  const double probing = real(text.length * (text.windows + (text.probes + 1) * text.probed));
  const double logits = 4 * vocabulary * real(text.length);
  const double labels = 4 * kLabels * all.hidden * real(text.probed * text.length);
  const double rounding = load.calibrates ? real(load.statistics) * (1 + load.models_at_once) : 0;
  double most = 15 * real(context.threads) * std::max(128 * all.widest, 0x1p18);
  if (load.measures) most = helper + resident(probing) + products + 3 * logits + labels;
  // While it traces, llama.cpp holds a window's cache and has room for its logits.
  const double cache = 4 * all.hidden * source.extent().layers * window;
  if (load.calibrates)
    most = std::max(
        most, helper + sizes.scratch * window + resident(rounding) + std::max(products, cache));
  if (load.check > 0) {
    const double step = real(logits_at_once(source, load.window));
    most = std::max(
        most, 8 * vocabulary * step +
                  (1 + load.models_at_once) *
                      (helper + cache + step * (8 * vocabulary + sizes.lane + sizes.scratch)));
  }
  const double spilled =
      std::max(probing * sizes.lane + 2 * logits, rounding * sizes.lane + 8 * vocabulary * window);
  return {.bytes = std::llround(program_bytes(context, source, load, frugal) + helper + most),
          .frugal = frugal,
          .spilled_bytes = frugal && load.measures ? std::llround(spilled) : 0,
          .gpu_bytes = context.device.memory == 0 ? 0 : std::llround(on_device + kGpuWorkspace)};
}

void forecast_traced(const Context& context, const NamedWeights& source, const LaneSizes& sizes,
                     const Workload& load, Forecast& forecast) {
  const Matrices all = matrices_in(source, context.device);
  const double statistics = real(load.statistics);
  const double forward = 2 * all.passed * (1 + kOtherNodesShare);
  const double parameters = real(source.parameters());
  const ProbeText text = probe_text_of(load);
  Work work{.read = parameters * load.roundings, .runs_model = load.statistics + load.check > 0};
  if (load.method.rounding != Rounding::Nearest) work.searched = parameters * load.roundings;
  work.measure.fine = forward * real(text.windows * text.length);
  if (load.menu > 0) {
    const double flushes = all.count / real(text.probes);
    work.measure.fine += forward * real(text.probed * text.length) * (all.count + flushes) / 2;
    work.read += parameters * (2 + flushes / 2);
  }
  const double walks = std::ceil(std::max(load.roundings, 1) / real(load.models_at_once));
  if (load.calibrates) {
    work.round.fine = statistics * forward * (walks + 1.3 * load.roundings);
    work.round.rough = load.roundings * statistics * 1.5 * all.squares;
    work.round.float32 = load.roundings * all.swept * (load.method.refit ? 3 : 1);
  }
  work.check.float32 = kLlamaSlowdown * (walks + std::max(load.roundings, load.models_at_once)) *
                       real(load.check) * 2 * (all.passed + all.table);
  forecast_time(work, context.spill != nullptr, forecast);
  if (load.measures)
    forecast.work_bytes =
        std::llround(sizes.kept + 2 * sizes.widest * real(text.windows * text.length));
  if (load.calibrates)
    forecast.disk_bytes = std::llround(2 * sizes.saved * statistics * (1 + load.models_at_once));
}

}  // namespace bitwright
