#include "pipeline/ladder.h"

#include <algorithm>

#include "base/ranks.h"
#include "report/card.h"

namespace bitwright {
namespace {

/// A size that waits, whole, in the scratch folder until the others are done.
struct Finished {
  fs::path folder;
  std::string name;
  PlanFile plan;
  RunSettings settings;  ///< this run's, since an earlier one may have put its goal otherwise
  Origin origin;
};

Record move_in(const Finished& size, const Output& output, std::vector<std::string>& index) {
  // Renamed first, so that a later run never takes what is left of it for the whole.
  const fs::path taken = output.folder() / size.name;
  fs::rename(size.folder, taken);
  Record record = read_record(record_path(taken));
  record.settings = size.settings;
  record.origin = size.origin;
  if (record.preset) {
    fs::remove(record_path(taken));
    for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(taken), {}))
      fs::rename(file, output.folder() / file.filename());
    fs::remove(taken);
    index.push_back(record_path(size.name + ".gguf"));
  } else {
    write_text(taken / kCardName, model_card({&record, 1}));
    index.push_back(record_path(size.name));
  }
  write_record(output.folder() / index.back(), record);
  if (!record.file) record.file = size.name;
  return record;
}

}  // namespace

std::vector<Record> write_ladder(Job& job, const Output& output, Progress& progress) {
  std::vector<Finished> sizes;
  for (std::size_t rung = 0; rung < job.rungs(); ++rung) {
    job.choose(rung);
    const Record plan = job.record();
    const std::string goal = fmt::format("--{} {}", plan.settings.goal, plan.settings.goal_value);
    const std::string name = job.size_name();
    const auto twin = std::ranges::find_if(sizes, [&](const Finished& size) {
      return size.name == name || size.plan.tensors == plan.plan.tensors;
    });
    if (twin != sizes.end()) {
      progress.note(fmt::format("{} would be {} again, so it is left out", goal, twin->name));
      continue;
    }
    const fs::path folder = output.scratch().path() / fmt::format("size-{:016x}", job.key());
    sizes.push_back({folder, name, plan.plan, plan.settings, plan.origin.value_or(Origin{})});
    const bool finished = true_on_every_rank(!is_leader() || fs::exists(folder));
    progress.note(fmt::format("goal {} of {}: {}{}", rung + 1, job.rungs(), name,
                              finished ? ", which an earlier run finished" : ""));
    if (finished) continue;
    job.write(output);
    job.verify(output);
    if (is_leader()) {
      job.plan_cache(output);
      write_record(record_path(output.folder()), job.record());
      output.move_to(folder);
    }
    output.scratch().set_kept(true);
  }
  if (!is_leader()) return {};
  output.clear();
  std::vector<Record> records;
  std::vector<std::string> index;
  records.reserve(sizes.size());
  for (const Finished& size : sizes) records.push_back(move_in(size, output, index));
  write_ladder_index(record_path(output.folder()), index);
  write_text(output.folder() / kCardName, model_card(records));
  return records;
}

}  // namespace bitwright
