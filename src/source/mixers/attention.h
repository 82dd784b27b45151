#pragma once

#include "source/mixers/mixer.h"
#include "source/rope.h"

namespace bitwright {

/// Causal softmax attention, in which several query heads may share keys and values.
struct Attention {
  static constexpr Kind kWriter = Kind::Output;

  enum class Norms : std::uint8_t {
    None,
    ByHead,  ///< of each head's query and key, before rope
  };

  /// What multiplies each head's output.
  enum class Gate : std::uint8_t {
    None,
    InQuery,  ///< a sigmoid, whose rows follow each head's own in Query
  };

  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t width = 0;   ///< of a head
  std::int64_t window = 0;  ///< the positions that it sees; 0 for all
  double scale = 0;         ///< multiplies q . k
  Rope rope;
  Norms norms = Norms::None;
  Gate gate = Gate::None;
  bool normed_values = false;      ///< each head's values pass a norm that has no weight
  bool keys_as_values = false;     ///< there is no Value: they are Key's output before its norm
  std::optional<int> cache_owner;  ///< an earlier layer, whose keys and values it attends to
  bool lends_cache = false;

  [[nodiscard]] std::optional<Shape> shape(Kind kind, std::int64_t hidden) const {
    switch (kind) {
      case Kind::Query: return Shape{heads * width * (gate == Gate::InQuery ? 2 : 1), hidden};
      case Kind::Key:
      case Kind::Value: return Shape{kv_heads * width, hidden};
      case Kind::QueryNorm:
      case Kind::KeyNorm: return Shape{1, width};
      case Kind::Output: return Shape{hidden, heads * width};
      default: return std::nullopt;
    }
  }

  [[nodiscard]] Wiring wiring(Site at, const Weights& weights) const {
    Stage first{.readers = {at(Kind::Query), at(Kind::Key), at(Kind::Value)}};
    std::erase_if(first.readers, [&](Role reader) { return !weights.has(reader); });
    Stage last{.readers = {at(kWriter)}, .heads = heads, .producer_heads = kv_heads};
    if (!normed_values) last.producer = at(Kind::Value);
    Wiring wiring{.stages = {first, last}, .floats = {at(Kind::QueryNorm), at(Kind::KeyNorm)}};
    if (cache_owner) wiring.takes = SideKey{*cache_owner, Kind::Key};
    if (lends_cache) wiring.leaves = at(Kind::Key);
    return wiring;
  }

  [[nodiscard]] CacheUse cache() const {
    return {.values_a_token = cache_owner ? 0 : 2 * kv_heads * width, .window = window};
  }

  [[nodiscard]] WorkingSet work() const { return {.heads = heads, .key_heads = kv_heads}; }

  [[nodiscard]] at::Tensor forward(const Pass& pass, std::size_t stage) const;
};

}  // namespace bitwright
