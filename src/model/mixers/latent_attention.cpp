#include <cmath>

#include "model/attention.h"
#include "model/loaded_branch.h"
#include "model/matmul.h"

namespace bitwright {
namespace {

// These norms have their own epsilon, and multiplying a norm's input by c divides that by c^2.
Tensor normalize(const LatentAttention& sizes, const Pass& pass, const Tensor& y, Kind weight) {
  const double c = std::sqrt(pass.model().architecture.norm_epsilon / sizes.norm_epsilon);
  return pass.model().normalize(y.to(at::kFloat) * c, pass.get(weight));
}

// Interleaved pairs are first parted into halves: in queries and keys alike, so scores hold.
Tensor turned(const LatentAttention& sizes, const Tensor& y) {
  return rotate(sizes.interleaved ? y.unflatten(3, {-1, 2}).transpose(3, 4).flatten(3) : y,
                sizes.rope);
}

Tensor query_input(const LatentAttention& sizes, const Pass& pass) {
  if (sizes.query_rank == 0) return pass.x;
  return normalize(sizes, pass, pass.project(Kind::QueryDown), Kind::QueryDownNorm);
}

// The normed latent, and the part of the key that all heads share, not yet turned.
std::pair<Tensor, Tensor> compressed(const LatentAttention& sizes, const Pass& pass) {
  const Tensor both = pass.project(Kind::LatentDown);
  return {normalize(sizes, pass, both.slice(1, 0, sizes.rank), Kind::LatentNorm),
          both.slice(1, sizes.rank)};
}

// Each head's own key channels, and its values.
KeysAndValues expanded(const LatentAttention& sizes, const Pass& pass, const Tensor& latent) {
  if (pass.has(Kind::LatentUp)) {
    const Tensor both = pass.by_head(pass.project(Kind::LatentUp, latent), sizes.heads);
    return {both.slice(3, 0, sizes.key_width), both.slice(3, sizes.key_width)};
  }
  const Tensor key_rows = pass.get(Kind::KeyUp)
                              .reshape({sizes.heads, sizes.rank, sizes.key_width})
                              .transpose(1, 2)
                              .contiguous()
                              .view({-1, sizes.rank});
  return {pass.by_head(apply_matrix(latent, key_rows), sizes.heads),
          pass.by_head(pass.project(Kind::ValueUp, latent), sizes.heads)};
}

}  // namespace

// It multiplies only the matrices that this stage depends on.
Tensor LatentAttention::forward(const Pass& pass, std::size_t stage) const {
  const Kind reader = pass.loaded.branch().stages[stage].readers.front().kind;
  if (reader == Kind::Query) return query_input(*this, pass);
  if (reader != kWriter) return compressed(*this, pass).first;

  const Tensor raw = pass.by_head(pass.project(Kind::Query, query_input(*this, pass)), heads);
  const Tensor queries =
      at::cat({raw.slice(3, 0, key_width), turned(*this, raw.slice(3, key_width))}, 3);
  const auto [latent, shared] = compressed(*this, pass);
  const auto [own_keys, values] = expanded(*this, pass, latent);
  const Tensor shared_key = turned(*this, pass.by_head(shared, 1));
  const Tensor keys = at::cat({own_keys, shared_key.expand({-1, -1, heads, -1})}, 3);
  return attend(grow_queries(queries, rope), keys, values, scale, 0).reshape({pass.x.size(0), -1});
}

WorkingSet LatentAttention::work(std::int64_t hidden) const {
  return {.values = heads * (9 * (key_width + rope_width) + 7 * value_width) + 3 * hidden,
          .floats = 4 * heads * (key_width + rope_width + value_width) + 5 * (rank + query_rank),
          .heads = heads,
          .key_heads = heads};
}

}  // namespace bitwright
