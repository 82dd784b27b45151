#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace bitwright {

/// Rotary position embedding, in the half-split layout of transformers.
struct Rope {
  enum class Scaling : std::uint8_t { None, Linear, Llama3, Yarn, Proportional };

  double theta = 0;
  Scaling scaling = Scaling::None;
  double factor = 1;
  std::int64_t original_context = 0;
  double low_frequency_factor = 1;   ///< Llama3
  double high_frequency_factor = 1;  ///< Llama3
  double beta_fast = 32;             ///< Yarn
  double beta_slow = 1;              ///< Yarn
  bool truncate = true;              ///< Yarn: round the ramp's ends to whole dimensions
  double mscale_all_dim = 0;         ///< Yarn: already in latent attention's `attention_scale`
  double attention_factor = 1;       ///< multiplies cosine and sine; resolved, also for Yarn

  /// Of a dynamic rope, which is unscaled within the context and raises theta beyond it; else 0.
  double dynamic_factor = 0;

  /// Of a head's channels, those that turn. They are the first ones, paired among themselves; under
  /// Proportional, the first pairs of the whole head.
  double share = 1;

  /// Queries grow by 1 + this x ln(1 + floor(position / original_context)).
  double query_growth = 0;

  /// The pairs that a picture's time, height and width turn. In text all three are the position.
  std::vector<std::int32_t> sections;

  /// The channels of a head that `rope_frequencies` covers.
  [[nodiscard]] std::int64_t width(std::int64_t head_dim) const {
    if (scaling == Scaling::Proportional) return head_dim;
    return static_cast<std::int64_t>(share * static_cast<double>(head_dim));
  }
};

/// The angle that each of a head's `rope.width(head_dim) / 2` pairs turns by in one position,
/// scaled.
std::vector<double> rope_frequencies(const Rope& rope, std::int64_t head_dim);

/// A mixture of experts in place of some layers' MLPs.
struct Experts {
  enum class Scoring : std::uint8_t { Softmax, Sigmoid };

  int count = 0;  ///< 0 in a dense model
  int used = 0;   ///< for each token
  std::int64_t width = 0;
  std::int64_t shared_width = 0;  ///< of the expert that every token passes; 0 if there is none
  std::vector<bool> in_layer;     ///< multi-token-prediction layers included
  Scoring scoring = Scoring::Softmax;
  bool normalize = true;  ///< the chosen experts' weights sum to 1, before `multiplier`
  double multiplier = 1;
  int groups = 1;  ///< experts are chosen from the `groups_used` groups with the best two scores
  int groups_used = 1;
  bool beside_mlp = false;  ///< the dense MLP stays, and each of the two has its own norms

  [[nodiscard]] bool replace_mlp(int layer) const { return count > 0 && in_layer[layer]; }
};

/// Attention whose keys and values are made from one low-rank vector a token. A head's query and
/// key are `key_width` plain channels and then `rope_width` turned ones; all heads share the key's
/// turned channels, which follow the latent in LatentDown's rows.
struct Latent {
  std::int64_t rank = 0;        ///< 0 in a model with ordinary attention
  std::int64_t query_rank = 0;  ///< 0 if Query reads the stream, without QueryDown
  std::int64_t key_width = 0;
  std::int64_t rope_width = 0;
  std::int64_t value_width = 0;
  bool interleaved = true;     ///< rope pairs neighbouring channels, not the two halves
  double norm_epsilon = 1e-6;  ///< of QueryDownNorm and LatentNorm
};

/// Chooses the positions that a query attends to: all of them, in a sequence of at most `top_k`.
struct Indexer {
  std::int64_t top_k = 0;  ///< 0 in a model without one
  std::int64_t heads = 0;
  std::int64_t width = 0;
  std::vector<bool> in_layer;  ///< false where a layer shares the choice of the one before it
};

/// Linear attention by the gated delta rule, in place of some layers' attention.
struct Delta {
  std::int64_t key_heads = 0;  ///< 0 in a model without it
  std::int64_t value_heads = 0;
  std::int64_t key_width = 0;
  std::int64_t value_width = 0;
  std::int64_t taps = 0;       ///< of the causal convolution
  std::vector<bool> in_layer;  ///< without multi-token-prediction layers, which never have it

  [[nodiscard]] bool replaces_attention(int layer) const {
    return layer < std::ssize(in_layer) && in_layer[layer];
  }
  [[nodiscard]] std::int64_t key_channels() const { return key_heads * key_width; }
  [[nodiscard]] std::int64_t value_channels() const { return value_heads * value_width; }
};

/// The keys and values of one layer.
struct Heads {
  std::int64_t count = 0;
  std::int64_t width = 0;

  bool operator==(const Heads&) const = default;
};

/// Scores for a text, read off its last token, or for each token.
struct Classifier {
  std::vector<std::string> labels;  ///< empty in a model that is no classifier
  bool by_token = false;
  bool chooses_one = false;  ///< the scores are the logits of a choice among the labels
};

enum class Activation : std::uint8_t { Silu, GeluTanh };

/// A decoder, with every default of its config resolved. Biases and query and key norms are there
/// if their tensors are.
struct Architecture {
  std::string model_type;
  int layers = 0;
  int mtp_layers = 0;  ///< multi-token-prediction layers kept, numbered from `layers`; never run
  std::int64_t vocabulary = 0;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;  ///< with latent attention, as many as `heads`
  std::int64_t head_dim = 0;  ///< with latent attention, `key_width` + `rope_width`
  std::int64_t context = 0;
  double norm_epsilon = 0;
  Rope rope;
  Experts experts;
  Latent latent;
  Indexer indexer;
  Delta delta;
  Classifier classifier;
  std::vector<std::int64_t> windows;  ///< the positions that each layer sees; 0 for all
  bool tied = false;                  ///< the embedding is also the head, so kHead is absent
  bool has_head = true;               ///< false for an encoder or a classifier
  bool pooled = false;  ///< an embedder, whose result is made of the final norm's output
  double embedding_multiplier = 1;
  double residual_multiplier = 1;
  double attention_scale = 0;  ///< multiplies q . k
  double logits_divisor = 1;
  double logits_cap = 0;  ///< logits are cap x tanh(x / cap), unless this is 0

  Activation activation = Activation::Silu;
  bool centred_norms = false;  ///< the checkpoint stores each norm's weight less 1, but DeltaNorm's
  bool gated_queries = false;  ///< in Query, a gate for its output follows each head's rows
  bool normed_values = false;  ///< each head's values pass a norm that has no weight
  std::optional<Rope> window_rope;  ///< of layers with a window, if it differs
  std::optional<Heads> full_heads;  ///< of layers with no window, if they differ
  int sharing_layers = 0;           ///< so many of the last layers cache no keys and values
  bool wide_sharing_mlp = false;    ///< and their MLP is twice as wide
  std::int64_t layer_input = 0;     ///< the width of each layer's part of LayerEmbedding

  [[nodiscard]] const Rope& rope_in(int layer) const {
    return window_rope && windows[layer] > 0 ? *window_rope : rope;
  }

  [[nodiscard]] Heads heads_in(int layer) const {
    return full_heads && windows[layer] == 0 ? *full_heads : Heads{kv_heads, head_dim};
  }

  [[nodiscard]] bool shares_cache(int layer) const {
    return layer < layers && layer >= layers - sharing_layers;
  }

  /// The layer whose keys and values this one attends to: itself or, if it shares, the last with a
  /// cache and the same window. -1 if there is none.
  [[nodiscard]] int cache_owner(int layer) const {
    int owner = layer;
    while (owner >= 0 && (shares_cache(owner) || windows[owner] != windows[layer])) --owner;
    return owner;
  }

  [[nodiscard]] std::int64_t dense_width(int layer) const {
    return intermediate * (wide_sharing_mlp && shares_cache(layer) ? 2 : 1);
  }
};

}  // namespace bitwright
