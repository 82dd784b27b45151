#include "pipeline/workspace/measurements.h"

#include <limits>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "pipeline/workspace/work_key.h"

namespace bitwright {
namespace {

constexpr const char* kIndex = "index.json";

constexpr const char* kSavepoint = ".savepoint";

fs::path latest_measurement(const fs::path& parent) {
  std::map<fs::file_time_type, fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    const std::string name = entry.path().filename();
    std::error_code gone;  // other runs may be at work
    if (name.starts_with("measured-") || name.starts_with("measuring-"))
      found[entry.last_write_time(gone)] = entry.path();
  }
  return found.empty() ? fs::path() : found.rbegin()->second;
}

Json menu_names(const Menus& menus) {
  Json codecs = Json::object();
  for (const auto& [role, menu] : menus) {
    for (const Codec& codec : menu)
      codecs[to_string(role)].push_back({codec.name, codec.scale_type, codec.rotation != nullptr});
  }
  return codecs;
}

void sync_new_files(const fs::path& folder, std::set<fs::path>& synced) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_regular_file() && synced.insert(entry.path()).second) sync_file(entry.path());
  }
}

Json file_sizes(const fs::path& folder) {
  Json sizes = Json::object();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (name != kIndex && !name.starts_with('.')) sizes[name] = entry.file_size();
  }
  return sizes;
}

// JSON writes an infinite damage as null.
void write_index(const fs::path& folder, const Damage& damage) {
  Json index{{"files", file_sizes(folder)}, {"damage", Json::object()}};
  for (const auto& [role, costs] : damage) index["damage"][to_string(role)] = costs;
  write_json(folder / kIndex, index);
}

Damage read_kept(const fs::path& folder, const Menus& menus) {
  const Json index = fs::exists(folder / kIndex) ? read_json(folder / kIndex) : Json::object();
  if (index.value("files", Json()) != file_sizes(folder)) {
    refuse("the measurement kept in {} is damaged; remove that folder", folder.string());
  }
  Damage damage;
  for (const auto& [role, menu] : menus) {
    for (const Json& cost : index.at("damage").at(to_string(role))) {
      damage[role].push_back(cost.is_null() ? std::numeric_limits<double>::infinity()
                                            : cost.get<double>());
    }
  }
  return damage;
}

}  // namespace

Measurements::Measurements(const Context& context, fs::path parent,
                           std::function<void()> on_progress)
    : context_(context),
      parent_(std::move(parent)),
      on_progress_(std::move(on_progress)),
      earlier_(latest_measurement(parent_)) {}

Damage Measurements::take(const Engine& engine, const Menus& menus, const Windows& statistics,
                          const Windows& scoring, const Method& method, Progress& progress) {
  key_ = work_key(context_, engine.identity(), method,
                  {menu_names(menus), statistics.length, statistics.ids, statistics.continuing,
                   scoring.ids, method.replay_tokens});
  const fs::path kept = parent_ / fmt::format("measured-{:016x}", key_);
  const fs::path earlier = std::exchange(earlier_, {});
  if (context_.ranks.all(fs::exists(kept))) {
    progress.note("using the measurement kept in " + kept.string());
    return read_kept(folder_ = kept, menus);
  }

  unfinished_ = ScratchFolder::claim(parent_ / fmt::format("measuring-{:016x}", key_));
  const bool claimed = unfinished_ != nullptr;  // or else another run measures the same
  if (!claimed) unfinished_ = std::make_unique<ScratchFolder>(parent_);
  folder_ = unfinished_->path();
  if (!unfinished_->was_left() && !earlier.empty() && fs::exists(earlier)) {
    progress.note(fmt::format("the measurement in {} cannot be used, since {}; measuring again",
                              earlier.string(), why_unusable(context_, earlier)));
  }
  mark_conditions(context_, folder_);
  std::set<fs::path> synced;
  const auto flush = [&](Json&, const fs::path&) {
    sync_new_files(folder_, synced);
    unfinished_->set_kept(claimed);
    on_progress_();
  };
  Savepoints savepoints(folder_ / kSavepoint, key_, flush, context_.ranks);
  if (savepoints.found()) progress.note("resuming the measurement in " + folder_.string());

  Damage damage;
  try {
    damage =
        engine.measure(context_, menus, statistics, scoring, method, folder_, savepoints, progress);
  } catch (const InputError&) {
    unfinished_->set_kept(false);  // it would only be refused again
    throw;
  }
  sync_new_files(folder_, synced);
  write_index(folder_, damage);
  context_.ranks.wait();
  std::error_code another_run_was_first;
  fs::rename(folder_, kept, another_run_was_first);
  unfinished_->set_kept(!another_run_was_first);
  if (!another_run_was_first) folder_ = kept;
  fs::remove_all(folder_ / kSavepoint);
  return damage;
}

}  // namespace bitwright
