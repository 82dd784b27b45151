#include "pipeline/commands/ladder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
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

LadderSize move_in(const Finished& size, const Output& output) {
  // Renamed first, so that a later run never takes what is left of it for the whole.
  const fs::path taken = output.folder() / size.name;
  fs::rename(size.folder, taken);
  Record record = read_record(record_path(taken));
  record.settings = size.settings;
  record.origin = size.origin;
  const fs::path record_file = record_path(record.is_gguf() ? size.name + ".gguf" : size.name);
  if (record.is_gguf()) {
    fs::remove(record_path(taken));
    for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(taken), {}))
      fs::rename(file, output.folder() / file.filename());
    fs::remove(taken);
  } else {
    write_text(taken / kCardName, model_card({&record, 1}));
  }
  write_record(output.folder() / record_file, record);
  if (!record.file) record.file = size.name;
  return {record_file, record};
}

/// The name of the size that already has this name or these types.
std::optional<std::string> twin_of(const std::string& name, const Record& own,
                                   const std::vector<Finished>& sizes,
                                   const std::vector<LadderSize>& earlier) {
  for (const Finished& size : sizes) {
    if (size.name == name || size.plan.tensors == own.plan.tensors) return size.name;
  }
  for (const auto& [file, record] : earlier) {
    const bool named =
        record.name() == name || record_path(record.name()) == record_path(name + ".gguf");
    const bool alike =
        record.plan.tensors == own.plan.tensors && record.settings.rotate == own.settings.rotate;
    if (named || alike) return record.name();
  }
  return std::nullopt;
}

void check_unused(const fs::path& out, const std::string& name) {
  for (const fs::directory_entry& entry : fs::directory_iterator(out)) {
    const fs::path file = entry.path().filename();
    if (file == name || record_path(file) == record_path(name + ".gguf"))
      refuse("{} is in the way of the new size; move it away", entry.path().string());
  }
}

std::vector<Record> write_index(const Output& output, std::vector<LadderSize> sizes) {
  std::ranges::stable_sort(sizes, {}, [](const LadderSize& size) { return size.record.bytes; });
  std::vector<Record> records;
  std::vector<std::string> index;
  for (auto& [file, record] : sizes) {
    if (file == record_path("")) {  // the index takes the place of a lone model's record
      file = record_path(record.name());
      write_record(output.folder() / file, record);
    }
    index.push_back(file);
    records.push_back(std::move(record));
  }
  write_ladder_index(record_path(output.folder()), index);
  write_text(output.folder() / kCardName, model_card(records));
  return records;
}

/// Rounds and checks each plan, as many in one walk as may be, and moves its files to its folder.
void finish_sizes(const Prepared& run, const Costs& costs, std::span<const Plan> plans,
                  std::span<const fs::path> folders, const Output& output) {
  for (std::size_t first = 0, end = 0; first < plans.size(); first = end) {
    const auto joins = [&](std::size_t next) {
      return std::cmp_less(next - first, run.workload.models_at_once) &&
             rounds_on_text(run, plans[first]) && rounds_on_text(run, plans[next]);
    };
    end = first + 1;
    while (end < plans.size() && joins(end)) ++end;
    std::vector<WrittenSize> sizes =
        check(run, write(run, costs, plans.subspan(first, end - first), output, first == 0));
    for (std::size_t i = 0; output.ranks().leads() && i < sizes.size(); ++i) {
      sizes[i].record.cache = plan_cache(run, sizes[i]);
      write_record(record_path(sizes[i].folder), sizes[i].record);
    }
    output.scratch().set_kept(true);
    const auto lock = hold_scratch_folders();
    for (std::size_t i = 0; output.ranks().leads() && i < sizes.size(); ++i)
      fs::rename(sizes[i].folder, folders[first + i]);
  }
}

}  // namespace

std::vector<Record> write_ladder(const Prepared& run, const Costs& costs, const Output& output,
                                 std::vector<LadderSize> earlier) {
  const fs::path& out = run.request.options.out;
  Progress& progress = run.journal;
  const Ranks& ranks = output.ranks();
  std::vector<Finished> sizes;
  std::vector<Plan> unfinished;
  std::vector<fs::path> folders;
  for (std::size_t rung = 0; rung < run.rungs.size(); ++rung) {
    const Plan chosen = choose(run, costs, run.rungs[rung]);
    const Record& plan = chosen.record;
    const std::string goal = fmt::format("--{} {}", plan.settings.goal, plan.settings.goal_value);
    const std::string name = size_name(run, chosen);
    if (const std::optional<std::string> twin = twin_of(name, plan, sizes, earlier)) {
      progress.note(fmt::format("{} would be {} again, so it is left out", goal, *twin));
      continue;
    }
    if (!earlier.empty()) check_unused(out, name);
    const fs::path folder =
        output.scratch().path() / fmt::format("size-{:016x}", files_key(run, costs, chosen));
    sizes.push_back({folder, name, plan.plan, plan.settings, plan.origin.value_or(Origin{})});
    const bool finished = ranks.all(!ranks.leads() || fs::exists(folder));
    progress.note(fmt::format("goal {} of {}: {}{}", rung + 1, run.rungs.size(), name,
                              finished ? ", which an earlier run finished" : ""));
    if (finished) continue;
    unfinished.push_back(chosen);
    folders.push_back(folder);
  }
  finish_sizes(run, costs, unfinished, folders, output);
  if (!ranks.leads()) return {};
  output.clear();
  const bool adds = !earlier.empty();
  for (const Finished& size : sizes) earlier.push_back(move_in(size, output));
  for (const auto& [name, bytes] : output.sizes()) {  // a vision tower that is already there
    if (adds && name.starts_with("mmproj-") && fs::exists(out / name))
      fs::remove(output.folder() / name);
  }
  return write_index(output, std::move(earlier));
}

}  // namespace bitwright
