#pragma once

#include "source/mixers/mixer.h"
#include "source/rope.h"

namespace bitwright {

/// Causal softmax attention, in which several query heads may share keys and values.
struct Attention {
  static constexpr Kind kWriter = Kind::Output;

  enum class Norms : std::uint8_t {
    None,
    ByHead,      ///< of each head's query and key, before rope
    Unweighted,  ///< the same, with no tensor
    AfterRope,   ///< by head
    Whole,       ///< over all heads together, before rope
  };

  /// What multiplies each head's output.
  enum class Gate : std::uint8_t {
    None,
    InQuery,  ///< a sigmoid, whose rows follow each head's own in Query
    Sigmoid,  ///< of AttentionGate, as is the next
    Softplus,
  };

  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t width = 0;   ///< of a head
  std::int64_t window = 0;  ///< the positions that it sees; 0 for all
  double scale = 0;         ///< multiplies q . k
  Rope rope;
  bool turns = true;  ///< otherwise there is no rope, and no position
  Norms norms = Norms::None;
  Gate gate = Gate::None;
  bool gate_by_head = false;  ///< AttentionGate has a row for each head, not for each channel
  bool sinks = false;
  Indexer indexer;
  bool normed_values = false;      ///< each head's values pass a norm that has no weight
  bool keys_as_values = false;     ///< there is no Value: they are Key's output before its norm
  std::optional<int> cache_owner;  ///< an earlier layer, whose keys and values it attends to
  bool lends_cache = false;

  [[nodiscard]] std::optional<Shape> shape(Kind kind, std::int64_t hidden) const {
    switch (kind) {
      case Kind::Query: return Shape{heads * width * (gate == Gate::InQuery ? 2 : 1), hidden};
      case Kind::Key:
      case Kind::Value: return Shape{kv_heads * width, hidden};
      case Kind::AttentionGate: return Shape{heads * (gate_by_head ? 1 : width), hidden};
      case Kind::Sinks: return Shape{1, heads};
      case Kind::QueryNorm: return Shape{1, width * (norms == Norms::Whole ? heads : 1)};
      case Kind::KeyNorm: return Shape{1, width * (norms == Norms::Whole ? kv_heads : 1)};
      case Kind::IndexQuery: return Shape{indexer.heads * indexer.width, hidden};
      case Kind::IndexKey: return Shape{indexer.width, hidden};
      case Kind::IndexQueryNorm:
      case Kind::IndexKeyNorm: return Shape{1, indexer.width};
      case Kind::Output: return Shape{hidden, heads * width};
      default: return std::nullopt;
    }
  }

  [[nodiscard]] Wiring wiring(Site at, const Weights& weights) const {
    Stage first{
        .readers = {at(Kind::Query), at(Kind::Key), at(Kind::Value), at(Kind::AttentionGate)}};
    std::erase_if(first.readers, [&](Role reader) { return !weights.has(reader); });
    Stage last{.readers = {at(kWriter)}, .heads = heads, .producer_heads = kv_heads};
    if (!normed_values) last.producer = at(Kind::Value);
    Wiring wiring{.stages = {first, last},
                  .floats = {at(Kind::QueryNorm), at(Kind::KeyNorm), at(Kind::Sinks)},
                  .float_readers = {at(Kind::IndexQuery), at(Kind::IndexKey)}};
    if (cache_owner) wiring.takes = SideKey{*cache_owner, Kind::Key};
    if (lends_cache) wiring.leaves = at(Kind::Key);
    return wiring;
  }

  [[nodiscard]] CacheUse cache() const {
    return {.values_a_token = cache_owner ? 0 : 2 * kv_heads * width + indexer.width,
            .window = window};
  }

  [[nodiscard]] WorkingSet work(std::int64_t hidden) const;

  [[nodiscard]] at::Tensor forward(const Pass& pass, std::size_t stage) const;
};

}  // namespace bitwright
