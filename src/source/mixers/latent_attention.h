#pragma once

#include "source/mixers/mixer.h"
#include "source/rope.h"

namespace bitwright {

/// Attention whose keys and values are made from one low-rank vector a token. A head's query and
/// key are `key_width` plain channels and then `rope_width` turned ones; all heads share the key's
/// turned channels, which follow the latent in LatentDown's rows.
struct LatentAttention {
  static constexpr Kind kWriter = Kind::Output;

  std::int64_t heads = 0;
  std::int64_t rank = 0;
  std::int64_t query_rank = 0;  ///< 0 if Query reads the stream, without QueryDown
  std::int64_t key_width = 0;
  std::int64_t rope_width = 0;
  std::int64_t value_width = 0;
  double scale = 0;  ///< multiplies q . k
  Rope rope;
  bool interleaved = true;     ///< rope pairs neighbouring channels, not the two halves
  double norm_epsilon = 1e-6;  ///< of QueryDownNorm and LatentNorm
  Indexer indexer;             ///< has no heads where the layer shares the choice of the one before

  [[nodiscard]] std::optional<Shape> shape(Kind kind, std::int64_t hidden) const {
    switch (kind) {
      case Kind::QueryDown: return Shape{query_rank, hidden};
      case Kind::QueryDownNorm: return Shape{1, query_rank};
      case Kind::Query:
        return Shape{heads * (key_width + rope_width), query_rank > 0 ? query_rank : hidden};
      case Kind::LatentDown: return Shape{rank + rope_width, hidden};
      case Kind::LatentNorm: return Shape{1, rank};
      case Kind::LatentUp: return Shape{heads * (key_width + value_width), rank};
      case Kind::KeyUp: return Shape{heads * rank, key_width};
      case Kind::ValueUp: return Shape{heads * value_width, rank};
      case Kind::IndexQuery: return Shape{indexer.heads * indexer.width, query_rank};
      case Kind::IndexKey: return Shape{indexer.width, hidden};
      case Kind::IndexKeyNorm: return Shape{1, indexer.width};
      case Kind::IndexWeights: return Shape{indexer.heads, hidden};
      case Kind::Output: return Shape{hidden, heads * value_width};
      default: return std::nullopt;
    }
  }

  /// With ValueUp or LatentUp, whichever `weights` has.
  [[nodiscard]] Wiring wiring(Site at, const Weights& weights) const {
    const bool split = weights.has(at(Kind::ValueUp));
    Wiring wiring{.floats = {at(Kind::QueryDownNorm), at(Kind::LatentNorm), at(Kind::KeyUp)},
                  .float_readers = {at(Kind::IndexKey), at(Kind::IndexWeights)}};
    wiring.stages.push_back(
        {.readers = {at(query_rank > 0 ? Kind::QueryDown : Kind::Query), at(Kind::LatentDown)}});
    if (query_rank > 0) wiring.stages.push_back({.readers = {at(Kind::Query)}});
    wiring.stages.push_back({.readers = {at(split ? Kind::ValueUp : Kind::LatentUp)}});
    wiring.stages.push_back({.readers = {at(kWriter)}, .heads = heads, .producer_heads = heads});
    if (split) wiring.stages.back().producer = at(Kind::ValueUp);
    return wiring;
  }

  [[nodiscard]] CacheUse cache() const {
    return {.values_a_token = rank + rope_width + (indexer.heads > 0 ? indexer.width : 0)};
  }

  [[nodiscard]] WorkingSet work(std::int64_t hidden) const;

  [[nodiscard]] at::Tensor forward(const Pass& pass, std::size_t stage) const;
};

}  // namespace bitwright
