#include "source/block.h"

namespace bitwright {
namespace {

Branch branch_at(Site site, const Mixer& mixer, const Weights& weights) {
  const auto wire = [&](const auto& own) { return own.wiring(site, weights); };
  return {std::visit(wire, mixer), mixer, site.layer, site.expert};
}

}  // namespace

std::vector<Branch> Path::branches(const Weights& weights) const {
  std::vector<Branch> all;
  for (int expert = 0; experts && expert < experts->count; ++expert)
    all.push_back(branch_at({layer, expert}, experts->each, weights));
  if (mixer) all.push_back(branch_at({layer}, *mixer, weights));
  return all;
}

Branch Path::first_branch(const Weights& weights) const {
  return experts ? branch_at({layer, 0}, experts->each, weights)
                 : branch_at({layer}, *mixer, weights);
}

Role Block::key() const {
  const Path& path = paths.front();
  if (path.experts) return path.router();
  return {path.layer, std::visit([](const auto& mixer) { return mixer.kWriter; }, *path.mixer)};
}

}  // namespace bitwright
