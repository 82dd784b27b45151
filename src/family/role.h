#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace bitwright {

/// What a tensor does. Within a layer, kinds are in the order in which the model uses them.
enum class Kind : std::uint8_t {
  Embedding,
  MtpEmbedding,  ///< multi-token prediction; this table and MtpHead are not always stored
  MtpEmbeddingNorm,
  MtpHiddenNorm,
  MtpProjection,  ///< from those two normed vectors to the layer's input
  AttentionNorm,
  QueryDown,  ///< latent attention: to the query's low rank, which Query then reads
  QueryDownNorm,
  Query,
  LatentDown,  ///< latent attention: to the cached latent and the shared rotary key
  LatentNorm,
  LatentUp,    ///< from the latent to each head's key and value rows
  KeyUp,       ///< LatentUp's key rows, transposed in each head: [heads x rank, key width]
  ValueUp,     ///< LatentUp's value rows: [heads x value width, rank]
  IndexQuery,  ///< the sparse-attention indexer
  IndexKey,
  IndexKeyNorm,  ///< a layer norm, with a bias
  IndexWeights,
  Key,
  Value,
  QueryNorm,
  KeyNorm,
  Output,
  MlpNorm,
  Router,  ///< its bias shifts the choice of experts, but not their weights
  Gate,    ///< Gate, Up and Down are a dense MLP, the shared expert, or with Role::expert a routed
           ///< one
  Up,
  Down,
  MtpHeadNorm,
  MtpHead,
  FinalNorm,
  Head,
};

/// A tensor's identity. Families map names to roles and targets map roles to names.
struct Role {
  int layer = -1;  ///< -1 outside the layers
  Kind kind = Kind::Embedding;
  bool bias = false;
  int expert = -1;  ///< -1 unless it belongs to a routed expert

  auto operator<=>(const Role&) const = default;
};

inline constexpr Role kEmbedding{.kind = Kind::Embedding};
inline constexpr Role kFinalNorm{.kind = Kind::FinalNorm};
inline constexpr Role kHead{.kind = Kind::Head};

constexpr Role bias_of(Role role) {
  role.bias = true;
  return role;
}

/// Whether this is a matrix that a plan gives a type: a projection, the embedding or the head.
bool is_matrix(Role role);

/// Whether files hold this with one axis: a norm or a bias. A router or an indexer's projection is
/// neither this nor `is_matrix`: it has two axes and stays float.
bool is_vector(Role role);

/// A short name that is the same in every family and safe in a path: "embedding", "3.query.bias",
/// "3.expert.17.gate".
std::string to_string(Role role);

}  // namespace bitwright
