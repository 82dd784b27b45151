#include "pipeline/forecast/forecast.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "model/machine.h"
#include "report/table.h"
#include "round/row_counts.h"

namespace bitwright {
namespace {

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

std::int64_t work_bytes(const Device& device, const Source& source, const Workload& workload) {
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
  if (workload.method.keeps_outputs() && !device.is_gpu()) {  // and its output
    bytes += static_cast<double>(workload.statistics * model.hidden * 2 * model.layers *
                                 fast_type_bytes(Device()));
  }
  for (const BranchSize& branch : branch_sizes(source)) {
    const auto block = static_cast<double>(row_block(workload.method, branch.routed));
    for (const StageSize& stage : branch.stages) {
      bytes +=
          branch.copies * (2 * stage.rows * block + 4 * static_cast<double>(workload.statistics));
    }
  }
  return std::llround(bytes);
}

std::int64_t savepoint_bytes(const Source& source, const Workload& workload) {
  const std::int64_t stream = 4 * workload.statistics * source.architecture().stream_width();
  return workload.calibrates ? 2 * stream * (1 + workload.models_at_once) : 0;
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
