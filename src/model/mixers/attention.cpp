#include "model/attention.h"

#include "model/loaded_branch.h"

namespace bitwright {
namespace {

Tensor positioned(const Attention& sizes, const Pass& pass, const Tensor& heads, Kind norm) {
  const bool normed = sizes.norms == Attention::Norms::ByHead;
  return rotate(normed ? pass.model().normalize(heads, pass.get(norm)) : heads, sizes.rope);
}

// As a side, a token's keys and values lie in one row, keys first.
KeysAndValues keys_and_values(const Attention& sizes, const Pass& pass) {
  const auto by_head = [&](const Tensor& y) { return pass.by_head(y, sizes.kv_heads); };
  if (sizes.cache_owner) {
    const auto halves = pass.side->taken.chunk(2, 1);
    return {by_head(halves[0]), by_head(halves[1])};
  }
  const Tensor keys = by_head(pass.project(Kind::Key));
  Tensor values = sizes.keys_as_values ? keys : by_head(pass.project(Kind::Value));
  if (sizes.normed_values)
    values = pass.model().normalize(values, at::ones(1, on_device(pass.model().context)));
  KeysAndValues cached = pass.tap.cache(pass.loaded.branch().layer,
                                        {positioned(sizes, pass, keys, Kind::KeyNorm), values});
  if (sizes.lends_cache)
    pass.side->left = at::cat({cached.keys, cached.values}, 2).reshape({pass.x.size(0), -1});
  return cached;
}

}  // namespace

Tensor Attention::forward(const Pass& pass, std::size_t /*stage*/) const {
  const auto halves =
      pass.by_head(pass.project(Kind::Query), heads).chunk(gate == Gate::InQuery ? 2 : 1, 3);
  const Tensor queries =
      grow_queries(positioned(*this, pass, halves.front(), Kind::QueryNorm), rope);
  const auto [keys, values] = keys_and_values(*this, pass);
  Tensor out = attend(queries, keys, values, scale, window);
  if (gate == Gate::InQuery) out = out * halves.back().sigmoid();
  return out.reshape({pass.x.size(0), -1});
}

}  // namespace bitwright
