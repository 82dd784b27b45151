#include "pipeline/options/resources.h"

#include <algorithm>

#include "base/error.h"
#include "gpu/gpu.h"
#include "model/machine.h"
#include "pipeline/journal.h"
#include "pipeline/options/request.h"
#include "report/views.h"
#include "round/gpu_check.h"

namespace bitwright {
namespace {

gpu::Opened open_gpu(gpu::Kind kind, int index) {
  gpu::Opened opened = gpu::open(kind, index);
  if (!opened.device) return opened;
  const std::string obstacle = obstacle_to_using(*opened.device);
  return obstacle.empty() ? opened : gpu::Opened{.why_not = obstacle, .in_vain = true};
}

void require_agreement(const Device& gpu) {
  std::vector<Agreement> results;
  try {
    results = compare_with_cpu(gpu, Breadth::EveryKernel);
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    fail("the GPU could not round a small matrix ({}); run with --device cpu",
         cause.substr(0, cause.find('\n')));
  }
  const Agreement worst = std::ranges::min(results, {}, &Agreement::rows_alike);
  if (worst.holds()) return;
  fail(
      "the GPU and the CPU disagree on {:.0f}% of the rows of a small matrix ({}, {}), so the "
      "GPU's "
      "results cannot be trusted; run with --device cpu",
      100 * (1 - worst.rows_alike), worst.type, worst.rounding);
}

// A Mac's GPU is used only when it is asked for.
Device choose_gpu(const Ranks& ranks, std::optional<DeviceChoice> asked, Progress& progress) {
  const bool apple = asked == DeviceChoice::Mps;
  const gpu::Opened opened =
      open_gpu(apple ? gpu::Kind::Mps : gpu::Kind::Cuda, ranks.on_this_machine.index);
  if (!opened.device && asked)
    refuse("--device {} has no GPU: {}", apple ? "mps" : "cuda", opened.why_not);
  if (opened.in_vain) progress.note("the GPU is not used, since " + opened.why_not);
  if (!ranks.all(opened.device.has_value())) return {};
  if (gpu::has_kernels()) require_agreement(*opened.device);
  progress.note(
      fmt::format("running on {}, {}", opened.device->name,
                  gpu::has_kernels() ? "which rounds as the CPU does" : "and rounding on the CPU"));
  Device device = *opened.device;
  device.memory /= std::ranges::count(ranks.gather(opened.identity), Json(opened.identity));
  return device;
}

}  // namespace

Context context_for(const Host& host, const Resources& resources, bool runs_model,
                    Progress& progress) {
  const std::optional<DeviceChoice> asked = parse_resources(resources);
  Context context{.threads = resources.threads.value_or(thread_count()),
                  .ranks = host.ranks,
                  .stop = resources.stop,
                  .tune_allocator = host.tune_allocator};
  const ThreadScope threads(context.threads);
  if (asked ? asked != DeviceChoice::Cpu : runs_model)
    context.device = choose_gpu(host.ranks, asked, progress);
  return context;
}

Outcome check_kernels() {
  return run_command({}, {}, [](Journal& /*journal*/) {
    const gpu::Opened opened = open_gpu(gpu::Kind::Cuda, 0);
    if (!opened.device) refuse("there is no GPU to check: {}", opened.why_not);
    Json results = Json::array();
    for (const Agreement& found : compare_with_cpu(*opened.device, Breadth::EveryType)) {
      results.push_back({{"type", found.type},
                         {"rounding", found.rounding},
                         {"kernels", found.kernels},
                         {"rows_alike", found.rows_alike},
                         {"passed", found.holds()}});
    }
    const Json all{{"device", opened.device->name},
                   {"bfloat16", opened.device->bfloat16},
                   {"results", results}};
    const std::string json = all.dump(2) + "\n";
    return View{.text = json, .json = json};
  });
}

}  // namespace bitwright
