#include "model/latent_attention.h"

#include <cmath>

#include "model/attention.h"
#include "model/matmul.h"

namespace bitwright {
namespace {

/// One batch on its way through the branch.
class LatentPass {
 public:
  LatentPass(const LoadedBranch& loaded, const Tensor& x, std::int64_t length, Tap& tap)
      : loaded_(loaded), x_(x), length_(length), tap_(tap) {}

  [[nodiscard]] Tensor query_input() const {
    if (sizes_.query_rank == 0) return x_;
    return normalize(project(Kind::QueryDown, x_), Kind::QueryDownNorm);
  }

  /// The normed latent, and the part of the key that all heads share, not yet turned.
  [[nodiscard]] std::pair<Tensor, Tensor> compressed() const {
    const Tensor both = project(Kind::LatentDown, x_);
    return {normalize(both.slice(1, 0, sizes_.rank), Kind::LatentNorm), both.slice(1, sizes_.rank)};
  }

  [[nodiscard]] Tensor attention() const {
    const Tensor raw = by_head(project(Kind::Query, query_input()), model_.heads);
    const Tensor queries =
        at::cat({raw.slice(3, 0, sizes_.key_width), turned(raw.slice(3, sizes_.key_width))}, 3);
    const auto [latent, shared] = compressed();
    const auto [own_keys, values] = expanded(latent);
    const Tensor shared_key = turned(by_head(shared, 1));
    const Tensor keys = at::cat({own_keys, shared_key.expand({-1, -1, model_.heads, -1})}, 3);
    return attend(queries, keys, values, model_.attention_scale, 0).reshape({x_.size(0), -1});
  }

 private:
  [[nodiscard]] Role role(Kind kind) const { return loaded_.branch().role(kind); }

  [[nodiscard]] Tensor project(Kind kind, const Tensor& input) const {
    return loaded_.project(role(kind), input, tap_);
  }

  [[nodiscard]] Tensor by_head(const Tensor& y, std::int64_t heads) const {
    return y.reshape({-1, length_, heads, y.size(1) / heads});
  }

  // These norms have their own epsilon, and multiplying a norm's input by c divides that by c^2.
  [[nodiscard]] Tensor normalize(const Tensor& y, Kind weight) const {
    const double c = std::sqrt(model_.norm_epsilon / sizes_.norm_epsilon);
    return loaded_.model().normalize(y.to(at::kFloat) * c, loaded_.get(role(weight)));
  }

  // Interleaved pairs are first parted into halves: in queries and keys alike, so scores hold.
  [[nodiscard]] Tensor turned(const Tensor& y) const {
    return rotate(sizes_.interleaved ? y.unflatten(3, {-1, 2}).transpose(3, 4).flatten(3) : y,
                  model_.rope);
  }

  // Each head's own key channels, and its values.
  [[nodiscard]] std::pair<Tensor, Tensor> expanded(const Tensor& latent) const {
    if (loaded_.has(role(Kind::LatentUp))) {
      const Tensor both = by_head(project(Kind::LatentUp, latent), model_.heads);
      return {both.slice(3, 0, sizes_.key_width), both.slice(3, sizes_.key_width)};
    }
    const Tensor key_rows = loaded_.get(role(Kind::KeyUp))
                                .reshape({model_.heads, sizes_.rank, sizes_.key_width})
                                .transpose(1, 2)
                                .contiguous()
                                .view({-1, sizes_.rank});
    return {by_head(apply_matrix(latent, key_rows), model_.heads),
            by_head(project(Kind::ValueUp, latent), model_.heads)};
  }

  const LoadedBranch& loaded_;
  const Architecture& model_ = loaded_.model().architecture;
  const Latent& sizes_ = model_.latent;
  const Tensor& x_;
  std::int64_t length_;
  Tap& tap_;
};

}  // namespace

Branch latent_attention_branch(const Architecture& architecture, const Weights& weights,
                               int layer) {
  Branch branch{.mixer = Mixer::LatentAttention, .layer = layer};
  const auto role = [&](Kind kind) { return branch.role(kind); };
  const bool ranked = architecture.latent.query_rank > 0;
  const bool split = weights.has(role(Kind::ValueUp));
  branch.stages.push_back(
      {.readers = {role(ranked ? Kind::QueryDown : Kind::Query), role(Kind::LatentDown)}});
  if (ranked) branch.stages.push_back({.readers = {role(Kind::Query)}});
  branch.stages.push_back({.readers = {role(split ? Kind::ValueUp : Kind::LatentUp)}});
  branch.stages.push_back({.readers = {role(Kind::Output)}});
  if (split) branch.stages.back().producer = role(Kind::ValueUp);
  branch.norms = {role(Kind::QueryDownNorm), role(Kind::LatentNorm), role(Kind::KeyUp)};
  for (const Kind kind : {Kind::IndexKey, Kind::IndexWeights}) {
    if (weights.has(role(kind))) branch.float_readers.push_back(role(kind));
  }
  return branch;
}

Tensor latent_stage_input(const LoadedBranch& loaded, std::size_t stage, const Tensor& x,
                          std::int64_t length, Tap& tap) {
  const LatentPass pass(loaded, x, length, tap);
  switch (loaded.branch().stages[stage].readers.front().kind) {
    case Kind::QueryDown: return x;
    case Kind::Query: return pass.query_input();
    case Kind::Output: return pass.attention();
    default: return pass.compressed().first;
  }
}

}  // namespace bitwright
