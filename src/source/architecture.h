#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "source/block.h"

namespace bitwright {

/// Scores for a text, read off its last token, or for each token.
struct Classifier {
  std::vector<std::string> labels;  ///< empty in a model that is no classifier
  bool by_token = false;
  bool chooses_one = false;  ///< the scores are the logits of a choice among the labels
};

/// A decoder, with every default of its config resolved. Biases are there if their tensors are.
struct Architecture {
  int layers = 0;
  int mtp_layers = 0;  ///< multi-token-prediction layers kept, numbered from `layers`; never run
  std::vector<Layer> stack;  ///< both sorts

  std::int64_t vocabulary = 0;
  std::int64_t hidden = 0;
  std::int64_t context = 0;
  double norm_epsilon = 0;
  double post_norm_epsilon = 0;   ///< if it differs
  bool normed_embedding = false;  ///< a token's row passes a norm that has no weight
  double embedding_multiplier = 1;
  double residual_multiplier = 1;
  double logits_divisor = 1;
  double logits_cap = 0;         ///< logits are cap x tanh(x / cap), unless this is 0
  std::int64_t layer_input = 0;  ///< the width of each layer's part of LayerEmbedding
  std::int64_t streams = 1;      ///< see streams.h
  std::int64_t mix_rank = 0;
  Classifier classifier;
  bool tied = false;     ///< the embedding is also the head, so kHead is absent
  bool has_head = true;  ///< false for an encoder or a classifier
  bool pooled = false;   ///< an embedder, whose result is made of the final norm's output

  /// What the config says for the model as a whole, which runtimes want even if no layer is like
  /// that. Passes go by `stack` alone.
  Attention attention;
  Mlp mlp;
  Experts experts;

  [[nodiscard]] std::int64_t stream_width() const { return streams * hidden; }

  /// Whether a block's paths add up apart from the stream.
  [[nodiscard]] bool sums_apart(const Block& block) const { return block.post_norm || streams > 1; }

  /// Null unless the layer has one.
  [[nodiscard]] const NgramMemory* memory_in(int layer) const;
  [[nodiscard]] const NgramMemory* first_memory() const;

  /// Appends to `stack`, and gives each role of `layer` its number.
  void add_layer(Layer layer);

  /// Of the layers that run, in order.
  [[nodiscard]] std::vector<Block> blocks() const;

  /// Null unless the layer has such a mixer. A shared expert is no Mlp here.
  template <class M>
  [[nodiscard]] const M* find(int layer) const {
    for (const Block& block : stack.at(layer)) {
      for (const Path& path : block.paths) {
        if (path.mixer && !path.experts && std::holds_alternative<M>(*path.mixer))
          return &std::get<M>(*path.mixer);
      }
    }
    return nullptr;
  }

  /// In the first layer that has one.
  template <class M>
  [[nodiscard]] const M* find() const {
    for (int layer = 0; layer < layers; ++layer) {
      if (const M* found = find<M>(layer)) return found;
    }
    return nullptr;
  }

  /// The layer's own, or else the config's.
  [[nodiscard]] const Attention& attention_in(int layer) const {
    const auto* own = find<Attention>(layer);
    return own != nullptr ? *own : attention;
  }

  [[nodiscard]] bool has_experts(int layer) const;
  [[nodiscard]] bool is_shared_expert(Role role) const;

  /// The layers without experts, and how many of them come before the first with some.
  [[nodiscard]] std::vector<int> dense_layers() const;
  [[nodiscard]] int leading_dense_layers() const;

  /// Of the first layer that has one.
  [[nodiscard]] Indexer indexer() const;

  /// The positions that each layer sees; 0 for all, and where there is no attention.
  [[nodiscard]] std::vector<std::int64_t> windows() const;
};

Shape shape_of(Role role, const Architecture& model);

/// What a runtime holds to remember one sequence of `context` tokens, with keys and values of
/// `value_bytes` each. A recurrent state is float32.
std::int64_t cache_bytes(const Architecture& model, std::int64_t context, int value_bytes);

}  // namespace bitwright
