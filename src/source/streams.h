#pragma once

// What a model with several residual streams has beside its mixers. The streams lie side by side in
// one row, and each norm of that row takes each stream by itself.

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "source/weights.h"

namespace bitwright {

/// The matrices that go with a norm of the streams. With Z the C normed streams,
///
///     what a path or the head reads = mean over streams of sigmoid(up silu(down Z / C)) . Z
///
///     what each stream gains = 2 sigmoid(inject Z / C) x the path's output
struct StreamMix {
  Kind down;
  Kind up;
  std::optional<Kind> inject;  ///< the head has none
};

constexpr StreamMix stream_mix_of(Kind norm) {
  if (norm == Kind::AttentionNorm)
    return {Kind::AttentionMixDown, Kind::AttentionMixUp, Kind::AttentionInject};
  if (norm == Kind::MlpNorm) return {Kind::MlpMixDown, Kind::MlpMixUp, Kind::MlpInject};
  return {Kind::FinalMixDown, Kind::FinalMixUp};
}

/// An I64 vector of a checkpoint.
struct Integers {
  std::string name;
  std::vector<std::int64_t> values;
};

/// A table that the latest tokens are hashed into. Its rows e, one for each hash, lie side by side,
/// and each stream X gains
///
///     G + silu(convolution(norm G)),  G = sigmoid(sign(s) sqrt|s|) value e,
///     s = norm(key e) . norm(X) / sqrt(hidden).
struct NgramMemory {
  std::int64_t width = 0;                 ///< of a row
  std::int64_t rows = 0;                  ///< with padding
  std::int64_t taps = 0;                  ///< which lie `order` positions apart
  std::int64_t end_of_text = 0;           ///< no n-gram reaches back past it
  std::vector<std::int64_t> multipliers;  ///< of the present token, and of each before it
  std::vector<std::int64_t> sizes;        ///< of each hash's part of the table; the bigrams' first
  std::vector<std::int64_t> offsets;

  [[nodiscard]] std::int64_t order() const { return std::ssize(multipliers); }
  [[nodiscard]] std::int64_t hashes() const { return std::ssize(sizes); }

  /// The multipliers, the sizes and the offsets, as they are stored in `module`.
  [[nodiscard]] std::array<Integers, 3> integers(const std::string& module) const {
    return {{{module + ".layer_multipliers", multipliers},
             {module + ".ngram_heads_vocab_sizes", sizes},
             {module + ".ngram_heads_offsets", offsets}}};
  }

  /// For each token of a sequence, the row of each hash.
  [[nodiscard]] std::vector<std::int64_t> rows_of(std::span<const std::int64_t> ids) const;
};

}  // namespace bitwright
