#include "pipeline/measurements.h"

#include <limits>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/parallel.h"
#include "base/ranks.h"
#include "model/machine.h"

namespace bitwright {
namespace {

constexpr const char* kIndex = "index.json";

constexpr const char* kSavepoint = ".savepoint";

Json weight_files(const fs::path& folder) {
  Json files = Json::object();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != ".safetensors" || !entry.is_regular_file()) continue;
    const auto changed = entry.last_write_time().time_since_epoch().count();
    const auto name = std::hash<std::string>()(fs::canonical(entry.path()).string());
    files[std::to_string(name)] = {entry.file_size(), static_cast<std::int64_t>(changed)};
  }
  return files;
}

Json menu_names(const Menus& menus) {
  Json codecs = Json::object();
  for (const auto& [role, menu] : menus) {
    for (const Codec& codec : menu)
      codecs[to_string(role)].push_back({codec.name, codec.scale_type});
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

// Threads, ranks, the device and the type of products are here because they change sums.
std::uint64_t work_key(const Source& source, const Method& method, const Json& inputs) {
  const Json all{BITWRIGHT_VERSION,
                 thread_count(),
                 this_rank().index,
                 this_rank().count,
                 on_gpu(),
                 fast_type_bytes(),
                 weight_files(source.folder()),
                 source.config(),
                 source.options().split_latent,
                 source.tiles_value_heads(),
                 method.rounding,
                 method.sampled_rows,
                 method.row_block,
                 method.fold,
                 method.upstream,
                 method.refit,
                 method.seed,
                 inputs};
  return std::hash<std::string>()(all.dump());
}

Damage Measurements::take(const Source& source, const Menus& menus, const Windows& statistics,
                          const Windows& scoring, const Method& method, Progress& progress) {
  key_ =
      work_key(source, method, {menu_names(menus), statistics.length, statistics.ids, scoring.ids});
  const fs::path kept = parent_ / fmt::format("measured-{:016x}", key_);
  if (true_on_every_rank(fs::exists(kept))) {
    progress.note("using the measurement kept in " + kept.string());
    return read_kept(folder_ = kept, menus);
  }

  unfinished_ = ScratchFolder::claim(parent_ / fmt::format("measuring-{:016x}", key_));
  const bool claimed = unfinished_ != nullptr;  // or else another run measures the same
  if (!claimed) unfinished_ = std::make_unique<ScratchFolder>(parent_);
  folder_ = unfinished_->path();
  std::set<fs::path> synced;
  Savepoints savepoints(folder_ / kSavepoint, key_, [&](Json&, const fs::path&) {
    sync_new_files(folder_, synced);
    unfinished_->set_kept(claimed);
    on_progress_();
  });
  if (savepoints.found()) progress.note("resuming the measurement in " + folder_.string());

  Damage damage;
  try {
    damage =
        measure_fisher(source, menus, statistics, scoring, method, folder_, savepoints, progress);
  } catch (const InputError&) {
    unfinished_->set_kept(false);  // it would only be refused again
    throw;
  }
  sync_new_files(folder_, synced);
  write_index(folder_, damage);
  wait_for_ranks();
  std::error_code another_run_was_first;
  fs::rename(folder_, kept, another_run_was_first);
  unfinished_->set_kept(!another_run_was_first);
  if (!another_run_was_first) folder_ = kept;
  fs::remove_all(folder_ / kSavepoint);
  return damage;
}

}  // namespace bitwright
