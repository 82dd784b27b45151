#include "pipeline/choose/pace.h"

#include <cmath>

namespace bitwright {
namespace {

const gguf::Preset& preset_for(const Engine& engine, const Rung& rung, std::int64_t matrix_bytes) {
  if (!rung.preset.empty() && rung.type.empty()) return gguf::find_preset(rung.preset);
  return gguf::nearest_preset(matrix_bytes, std::bind_front(&Engine::preset_bytes, &engine));
}

std::vector<std::string> types_in(const Engine& engine, const Catalog& catalog,
                                  const gguf::Preset& preset) {
  gguf::PresetTypes by_role = engine.preset_types(preset);
  std::vector<std::string> types;
  types.reserve(catalog.size());
  for (std::size_t unit = 0; unit < catalog.size(); ++unit)
    types.push_back(by_role[catalog.roles(unit).front()]);
  return types;
}

// CUDA generates with one kernel for both, if they have one type.
std::vector<std::pair<std::size_t, std::size_t>> gates_and_ups(const Catalog& catalog) {
  std::map<Role, std::size_t> units;
  for (std::size_t unit = 0; unit < catalog.size(); ++unit)
    units[catalog.roles(unit).front()] = unit;
  std::vector<std::pair<std::size_t, std::size_t>> pairs;
  for (const auto& [role, unit] : units) {
    Role up = role;
    up.kind = Kind::Up;
    if (role.kind == Kind::Gate && units.contains(up)) pairs.emplace_back(unit, units.at(up));
  }
  return pairs;
}

}  // namespace

Pace pace_for(const Engine& engine, const Catalog& catalog, Backend backend, const Rung& rung,
              std::int64_t matrix_bytes) {
  const gguf::Preset& preset = preset_for(engine, rung, matrix_bytes);
  Pace pace{.backend = backend,
            .types = types_in(engine, catalog, preset),
            .preset = std::string(preset.name)};
  if (backend == Backend::Cuda) pace.pairs = gates_and_ups(catalog);
  return pace;
}

std::optional<Speed> estimate_speed(const Engine& engine, const Catalog& catalog, Backend backend,
                                    const Rung& rung, const Choice& choice) {
  const CostTable& table = catalog.table;
  const gguf::Preset& preset = preset_for(engine, rung, unit_bytes(table, choice));
  const std::vector<std::string> theirs = types_in(engine, catalog, preset);
  const Machine machine = machine_of(backend);
  const auto share = [&](Phase phase) {
    const Clock clock{machine, phase};
    return std::round(1000 * time_of(clock, table, theirs) /
                      time_of(clock, table, chosen_types(table, choice))) /
           1000;
  };
  if (!std::isfinite(share(Phase::Prompt))) return std::nullopt;
  return Speed{std::string(machine_name(machine)), std::string(preset.name), share(Phase::Prompt),
               share(Phase::Generation)};
}

}  // namespace bitwright
