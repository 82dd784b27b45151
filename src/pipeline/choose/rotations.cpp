#include "pipeline/choose/rotations.h"

#include <cmath>

#include "codec/ggml.h"

namespace bitwright {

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
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    const std::vector<Role>& roles = catalog.roles(unit);
    if (!catalog.rotation(unit) || !damage.contains(roles.front())) continue;
    const std::size_t types = damage.at(roles.front()).size() / 2;
    const auto cost = [&](std::size_t place) {
      double sum = 0;
      for (const Role role : roles) sum += damage.at(role)[place];
      return sum;
    };
    double gain = 0;  // the logarithm of the costs' ratio, summed over the types
    for (std::size_t type = 0; type < types; ++type) {
      const double own = std::log(cost(type) / cost(types + type));
      if (std::isfinite(own)) gain += own;
    }
    catalog.rotated.erase(unit);
    if (gain > 0) catalog.rotated.insert(unit);
    for (const Role role : roles) {
      std::vector<double>& costs = damage.at(role);
      if (gain > 0) costs.erase(costs.begin(), costs.begin() + std::ssize(costs) / 2);
      costs.resize(types);
    }
  }
  return damage;
}

}  // namespace bitwright
