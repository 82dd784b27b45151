#include "pipeline/choose/rotations.h"

#include <cmath>

#include "codec/ggml.h"

namespace bitwright {
namespace {

/// One role for all the matrices that read the same input. llama.cpp transforms it once for them,
/// and fuses gate and up only if they agree.
Role input_of(Role role) {
  using enum Kind;
  switch (role.kind) {
    case Key:
    case Value:
    case AttentionGate:
    case DeltaInput:
    case DeltaGate: return {role.layer, Query};
    case Gate:
    case Up: return {role.layer, Gate};
    default: return role;
  }
}

/// The logarithm of the plain cost over the rotated one, summed over the unit's types.
double rotation_gain(const std::vector<Role>& roles, const Damage& damage) {
  const std::size_t types = damage.at(roles.front()).size() / 2;
  const auto cost = [&](std::size_t place) {
    double sum = 0;
    for (const Role role : roles) sum += damage.at(role)[place];
    return sum;
  };
  double gain = 0;
  for (std::size_t type = 0; type < types; ++type) {
    const double own = std::log(cost(type) / cost(types + type));
    if (std::isfinite(own)) gain += own;
  }
  return gain;
}

}  // namespace

Menus reference_menus(const Catalog& catalog) {
  Menus menus;
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    if (!catalog.rotation(unit)) continue;
    const Codec& usual = *find_ggml_codec("Q4_K");
    for (const Role role : catalog.roles(unit))
      menus[role] = {catalog.accepts(unit, usual) ? usual : *find_ggml_codec("IQ4_NL")};
  }
  return menus;
}

Menus in_both_bases(const Catalog& catalog, Menus menus) {
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    const std::shared_ptr<const Rotation> rotation = catalog.rotation(unit);
    for (const Role role : catalog.roles(unit)) {
      if (!rotation || !menus.contains(role)) continue;
      for (Codec codec : std::vector(menus[role])) {
        if (!codec.plain) codec.rotation = rotation;
        menus[role].push_back(codec);
      }
    }
  }
  return menus;
}

Damage choose_bases(Catalog& catalog, Damage damage) {
  std::map<Role, std::vector<std::size_t>> readers;
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    const Role first = catalog.roles(unit).front();
    if (catalog.rotation(unit) && damage.contains(first)) readers[input_of(first)].push_back(unit);
  }
  for (const auto& [input, units] : readers) {
    double gain = 0;
    for (const std::size_t unit : units) gain += rotation_gain(catalog.roles(unit), damage);
    for (const std::size_t unit : units) {
      catalog.rotated.erase(unit);
      if (gain > 0) catalog.rotated.insert(unit);
      for (const Role role : catalog.roles(unit)) {
        std::vector<double>& costs = damage.at(role);
        const std::ptrdiff_t types = std::ssize(costs) / 2;
        if (gain > 0) costs.erase(costs.begin(), costs.begin() + types);
        costs.resize(types);
      }
    }
  }
  return damage;
}

}  // namespace bitwright
