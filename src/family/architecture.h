#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bitwright {

/// Rotary position embedding, in the half-split layout of transformers.
struct Rope {
  enum class Scaling : std::uint8_t { None, Linear, Llama3, Yarn };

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
};

/// The angle that each of a head's `head_dim / 2` pairs turns by in one position, scaled.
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
  std::vector<std::int64_t> windows;  ///< the positions that each layer sees; 0 for all
  bool tied = false;                  ///< the embedding is also the head, so kHead is absent
  bool has_head = true;               ///< false for an encoder that ends at its final norm
  double embedding_multiplier = 1;
  double residual_multiplier = 1;
  double attention_scale = 0;  ///< multiplies q . k
  double logits_divisor = 1;
};

}  // namespace bitwright
