#include "pipeline/forecast/forecast.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/random.h"
#include "codec/encode.h"
#include "codec/mlx_affine.h"
#include "distil/distil.h"
#include "model/machine.h"
#include "report/table.h"

namespace bitwright {
namespace {

// Whole passes reach about this share of a lone product's rate.
constexpr double kEfficiency = 0.55;
constexpr double kFrugalSlowdown = 1.5;  // since each batch's pages are faulted in anew

/// Operations in each kind of product, as in ProductRates, and weights that are rounded or read.
struct Work {
  double fast = 0;
  double rough = 0;
  double float32 = 0;
  double searched = 0;
  double read = 0;
};

double searched_weights_a_second() {
  constexpr std::int64_t kCols = 256;
  std::vector<float> weights(kCols * 128 * thread_count());
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] = static_cast<float>(keyed_uniform({i}) - 0.5);
  const Codec codec = mlx_affine_codec(4, 64, FloatType::BF16);
  return static_cast<double>(weights.size()) /
         best_seconds([&] { encode(codec, weights, kCols, {.search = true}); });
}

void add_statistics(const BranchSize& branch, const StageSize& stage, const Workload& load,
                    Work& work) {
  const double tokens = branch.copies * branch.share * static_cast<double>(load.statistics);
  const double square = stage.cols * stage.cols;
  const auto block = static_cast<double>(load.method.row_block);
  const auto tried =
      static_cast<double>(load.menu * (branch.routed ? 16 : load.method.sampled_rows));
  if (load.measures) {
    work.rough += tokens * (square / 2 + 2 * stage.rows * block + tried * stage.cols);
    work.float32 += branch.copies * square * (stage.cols * 2 / 3 + tried);
    work.searched += branch.copies * tried * stage.cols * stage.rows / stage.most_rows;
  }
  if (!load.calibrates) return;
  const double crossed = std::min(stage.rows, stage.cols);
  const double feedback = (load.method.refit ? 4 : 1) * stage.cols + block;
  work.rough += load.roundings * tokens * (square + 2 * crossed * stage.cols);
  work.float32 += load.roundings * branch.copies *
                  (square * (stage.cols / 3 + 2 * crossed) + stage.weights() * feedback);
}

Work count_work(const Source& source, const Workload& load) {
  const Architecture& model = source.architecture();
  const auto table = static_cast<double>(model.vocabulary * model.hidden);
  const auto parameters = static_cast<double>(source.parameters());
  Work work;
  double forward = 0;   // for one token, as is the next
  double followed = 0;  // of the source while rounding, where its outputs are not kept
  for (const BranchSize& branch : branch_sizes(source)) {
    forward += 2 * branch.weights() * branch.copies * branch.share;
    const StageSize& writer = branch.stages.back();
    const bool kept = load.method.keeps_outputs() && !branch.routed &&
                      !model.sums_apart(model.stack.front().front());
    followed += 2 * (kept ? writer.weights() : branch.weights()) * branch.copies * branch.share;
    if (branch.work.heads > 0)
      forward += 8 * branch.stages.back().cols * static_cast<double>(load.window);
    for (const StageSize& stage : branch.stages) add_statistics(branch, stage, load, work);
  }
  const auto measured = static_cast<double>(load.statistics + load.scoring);
  work.fast += measured * forward;
  if (load.measures) work.rough += measured * (2 * forward + 2 * table);
  if (load.calibrates) {
    work.fast += load.roundings * static_cast<double>(load.statistics) * (forward + followed);
    work.float32 += load.roundings * (model.tied ? 1 : 2) * table *
                    static_cast<double>(model.hidden) * (load.method.refit ? 4 : 1);
  }
  const auto distilled = static_cast<double>(load.roundings * load.distilled);
  work.fast += distilled * (5 * forward + 2 * table);
  const double checks = std::max(load.roundings, 1) * (load.checked_models + 1);
  work.float32 += checks * static_cast<double>(load.check) * (forward + 2 * table);
  work.float32 += static_cast<double>(load.replays * load.replay) * (forward / 2 + 2 * table);
  if (load.method.rounding != Rounding::Nearest) work.searched += load.roundings * parameters;
  double walked = parameters;  // a pass looks up only its own rows of an n-gram table
  for (const auto& [role, tensor] : source.tensors()) {
    if (role.kind == Kind::NgramTable) walked -= static_cast<double>(tensor.shape.size());
  }
  work.read = parameters * load.roundings +
              walked * ((load.measures ? 2 : 0) + (load.check > 0 ? checks : 0) +
                        static_cast<double>(load.replays) / 2);
  if (load.distilled > 0)
    work.read += (parameters - table) * distilled / static_cast<double>(lesson_tokens(load.window));
  return work;
}

std::int64_t bytes_under(const fs::path& folder) {
  constexpr std::int64_t kBlock = 512;
  std::int64_t bytes = 0;
  std::error_code changed;  // other runs may be at work
  for (fs::recursive_directory_iterator entry(folder, changed), end; !changed && entry != end;
       entry.increment(changed)) {
    if (struct stat status{}; lstat(entry->path().c_str(), &status) == 0)
      bytes += status.st_blocks * kBlock;
  }
  return bytes;
}

bool on_one_disk(const fs::path& a, const fs::path& b) {
  struct stat first{};
  struct stat second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev;
}

void check_room(const fs::path& folder, std::int64_t needed) {
  const auto free = static_cast<std::int64_t>(fs::space(folder).available);
  if (needed <= free) return;
  refuse(
      "this run needs {} more bytes on the disk of {}, which has {}; free some, or choose another "
      "OUT or --work",
      format_bytes(needed), folder.string(), format_bytes(free));
}

}  // namespace

double forecast_seconds(const Source& source, const Workload& workload, bool frugal) {
  constexpr double kReadsInASearch = 2;  // reading a weight, and writing or converting it
  const Work work = count_work(source, workload);
  double seconds = (work.searched + work.read / kReadsInASearch) / searched_weights_a_second();
  if (work.fast + work.float32 > 0) {
    const ProductRates rates = measure_product_rates();
    seconds += (work.fast / rates.fast + work.rough / rates.rough + work.float32 / rates.float32) /
               kEfficiency;
    if (frugal) seconds *= kFrugalSlowdown;
  }
  return seconds;
}

std::int64_t work_bytes(const Source& source, const Workload& workload) {
  const Architecture& model = source.architecture();
  const std::int64_t tokens = workload.statistics + workload.scoring;
  // A replay keeps each block's input and the logits in float32.
  double bytes =
      4 * static_cast<double>(workload.replay *
                              (2 * model.layers * model.stream_width() + model.vocabulary));
  bytes += 4 * static_cast<double>(workload.rounded_copies);
  if (!workload.measures) return std::llround(bytes);
  // Each block's input, and two savepoints.
  bytes += static_cast<double>(tokens * model.stream_width()) * (4.0 * model.layers + 12);
  if (workload.method.keeps_outputs()) {  // and its output
    bytes += static_cast<double>(workload.statistics * model.hidden * 2 * model.layers *
                                 fast_type_bytes(Device()));
  }
  for (const BranchSize& branch : branch_sizes(source)) {
    const auto block = static_cast<double>(branch.routed ? 128 : workload.method.row_block);
    for (const StageSize& stage : branch.stages) {
      bytes +=
          branch.copies * (2 * stage.rows * block + 4 * static_cast<double>(workload.statistics));
    }
  }
  return std::llround(bytes);
}

std::int64_t savepoint_bytes(const Source& source, const Workload& workload) {
  constexpr std::int64_t kTwoPairsOfStreams = 16;
  return workload.calibrates
             ? kTwoPairsOfStreams * workload.statistics * source.architecture().stream_width()
             : 0;
}

// A weight is a float32, or else a byte with its share of the grids and of what learning keeps.
std::int64_t held_bytes(const Source& source, const Workload& workload) {
  return workload.distilled > 0 ? (workload.floats ? 4 : 3) * source.parameters() : 0;
}

void check_disks(const Forecast& forecast, const fs::path& beside_out, const fs::path& work) {
  const std::int64_t for_out = forecast.disk_bytes - forecast.work_bytes - bytes_under(beside_out);
  // Which kept measurement is this run's is not known yet. The largest gets the benefit of the
  // doubt, since a run that then fills the disk can be resumed.
  std::int64_t kept = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(work)) {
    const std::string name = entry.path().filename();
    if (work != beside_out && (name.starts_with("measuring-") || name.starts_with("measured-")))
      kept =
          std::max(kept, name.starts_with("measured-") ? forecast.work_bytes : bytes_under(entry));
  }
  const std::int64_t for_work = forecast.work_bytes - kept;
  const bool shared = on_one_disk(beside_out, work);
  check_room(beside_out.parent_path(), for_out + (shared ? for_work : 0));
  if (!shared) check_room(work, for_work);
}

}  // namespace bitwright
