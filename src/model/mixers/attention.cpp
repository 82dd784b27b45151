#include "model/attention.h"

#include "model/loaded_branch.h"

namespace bitwright {
namespace {

Tensor positioned(const Attention& sizes, const Pass& pass, const Tensor& heads, Kind norm) {
  const Model& model = pass.model();
  const auto turned = [&](const Tensor& y) { return sizes.turns ? rotate(y, sizes.rope) : y; };
  switch (sizes.norms) {
    case Attention::Norms::None: break;
    case Attention::Norms::ByHead: return turned(model.normalize(heads, pass.get(norm)));
    case Attention::Norms::Unweighted:
      return turned(model.normalize(heads, at::ones(1, on_device(model.context))));
    case Attention::Norms::AfterRope: return model.normalize(turned(heads), pass.get(norm));
    case Attention::Norms::Whole:
      return turned(model.normalize(heads.flatten(2), pass.get(norm)).view(heads.sizes()));
  }
  return turned(heads);
}

std::vector<double> sinks_of(const Pass& pass) {
  if (!pass.has(Kind::Sinks)) return {};
  const Tensor sinks = to_host(pass.get(Kind::Sinks));
  return {elements(sinks).begin(), elements(sinks).end()};
}

// Queries, and then those of keys and values that the layer makes.
std::vector<Tensor> projections(const Attention& sizes, const Pass& pass) {
  std::vector kinds{Kind::Query, Kind::Key, Kind::Value};
  kinds.resize(sizes.cache_owner ? 1 : 3 - static_cast<int>(sizes.keys_as_values));
  return pass.project_all(kinds);
}

// As a side, a token's keys and values lie in one row, keys first.
KeysAndValues keys_and_values(const Attention& sizes, const Pass& pass,
                              const std::vector<Tensor>& projected) {
  const auto by_head = [&](const Tensor& y) { return pass.by_head(y, sizes.kv_heads); };
  if (sizes.cache_owner) {
    const auto halves = pass.side->taken.chunk(2, 1);
    return {by_head(halves[0]), by_head(halves[1])};
  }
  const Tensor keys = by_head(projected[1]);
  Tensor values = by_head(projected.back());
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
  const std::vector<Tensor> projected = projections(*this, pass);
  const auto halves = pass.by_head(projected[0], heads).chunk(gate == Gate::InQuery ? 2 : 1, 3);
  const Tensor queries =
      grow_queries(positioned(*this, pass, halves.front(), Kind::QueryNorm), rope);
  const auto [keys, values] = keys_and_values(*this, pass, projected);
  Tensor out = attend(queries, keys, values, scale, window, sinks_of(pass));
  if (gate == Gate::InQuery) out = out * halves.back().sigmoid();
  if (gate == Gate::Sigmoid || gate == Gate::Softplus) {
    const Tensor raw = pass.by_head(pass.project(Kind::AttentionGate), heads);
    out = out * (gate == Gate::Sigmoid ? raw.sigmoid() : at::softplus(raw));
  }
  return out.reshape({pass.x.size(0), -1});
}

WorkingSet Attention::work(std::int64_t hidden) const {
  const std::int64_t queries = heads * width;
  const std::int64_t keys = kv_heads * width;
  const bool normed = norms != Norms::None;
  return {.values = (gate == Gate::None ? 8 : 12) * queries + 8 * keys + 3 * hidden,
          .floats = 8 * keys + (normed ? 2 * (queries + keys) : 0) + (normed_values ? 3 * keys : 0),
          .heads = heads,
          .key_heads = kv_heads};
}

}  // namespace bitwright
