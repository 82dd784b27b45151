#include "pipeline/measurements.h"

#include <limits>

#include "base/error.h"
#include "base/json.h"
#include "base/parallel.h"

namespace bitwright {
namespace {

constexpr const char* kIndex = "index.json";

std::uint64_t digest(const Json& value) { return std::hash<std::string>()(value.dump()); }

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

// The thread count is here because it sets the order of sums.
std::uint64_t key_of(const Source& source, const Menus& menus, const Windows& statistics,
                     const Windows& scoring, const Method& method) {
  Json codecs = Json::object();
  for (const auto& [role, menu] : menus) {
    for (const Codec& codec : menu)
      codecs[to_string(role)].push_back({codec.name, codec.scale_type});
  }
  return digest({BITWRIGHT_VERSION, thread_count(), weight_files(source.folder()), source.config(),
                 source.options().split_latent, source.tiles_value_heads(), codecs,
                 statistics.length, statistics.ids, scoring.ids, method.rounding,
                 method.sampled_rows, method.row_block, method.fold, method.refit, method.seed});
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

Damage Measurements::take(const Source& source, const Menus& menus, const Windows& statistics,
                          const Windows& scoring, const Method& method, Progress& progress) {
  folder_ = scratch_.path();
  if (!keep_) return measure_fisher(source, menus, statistics, scoring, method, folder_, progress);
  const fs::path kept =
      folder_.parent_path() /
      fmt::format("measured-{:016x}", key_of(source, menus, statistics, scoring, method));
  if (fs::exists(kept)) {
    progress.note("using the measurement kept in " + kept.string());
    return read_kept(folder_ = kept, menus);
  }
  Damage damage = measure_fisher(source, menus, statistics, scoring, method, folder_, progress);
  write_index(folder_, damage);
  std::error_code another_run_was_first;
  fs::rename(folder_, kept, another_run_was_first);
  if (!another_run_was_first) folder_ = kept;
  return damage;
}

}  // namespace bitwright
