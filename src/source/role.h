#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace bitwright {

/// What a tensor does. Within a layer, kinds are in the order in which the model uses them.
enum class Kind : std::uint8_t {
  Embedding,
  LayerEmbedding,        ///< a second table, with an input for each layer side by side
  LayerInputProjection,  ///< from the embedding to the same inputs
  LayerInputNorm,
  MtpEmbedding,  ///< multi-token prediction; this table and MtpHead are not always stored
  MtpEmbeddingNorm,
  MtpHiddenNorm,
  MtpProjection,  ///< from those two normed vectors to the layer's input
  NgramTable,     ///< see NgramMemory; stored in parts
  NgramKey,
  NgramValue,
  NgramKeyNorm,
  NgramQueryNorm,
  NgramOutputNorm,
  NgramConvolution,
  AttentionNorm,
  AttentionMixDown,  ///< with several streams; see StreamMix
  AttentionMixUp,
  AttentionInject,
  MixerInput,  ///< of a recurrent mixer that has one such matrix
  DeltaInput,  ///< the delta rule: its query, key and value rows
  DeltaGate,
  DeltaBeta,
  DeltaAlpha,
  Convolution,  ///< of a recurrent mixer: [channels, taps]
  Decay,        ///< the logarithm of each head's rate
  Step,         ///< added to each head's step before its softplus
  Skip,         ///< each head's share of its own input
  MixerNorm,
  DeltaOutput,
  MixerOutput,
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
  IndexQueryNorm,
  IndexKeyNorm,
  IndexWeights,
  Key,
  Value,
  AttentionGate,
  Sinks,  ///< each head's score for attending to nothing
  QueryNorm,
  KeyNorm,
  Output,
  AttentionPostNorm,  ///< a post norm acts on an output, before that is added to the stream
  MlpNorm,
  MlpMixDown,
  MlpMixUp,
  MlpInject,
  ExpertNorm,    ///< this and the next two are there if the experts run beside a dense MLP
  RouterNorm,    ///< the router reads the stream through it, over the root of the hidden size
  ExpertScales,  ///< multiply the chosen experts' weights
  SharedGate,    ///< one row, whose sigmoid multiplies the shared expert's output
  Router,
  Gate,  ///< Gate, Up and Down are a dense MLP, the shared expert, or with Role::expert a routed
         ///< one
  Up,
  Down,
  DensePostNorm,
  ExpertPostNorm,
  MlpPostNorm,
  LayerGate,  ///< with LayerOutput, an MLP whose other factor is the layer's own input
  LayerOutput,
  LayerPostNorm,
  LayerScale,  ///< one number, which multiplies the stream at the layer's end
  MtpHeadNorm,
  MtpHead,
  FinalNorm,
  FinalMixDown,
  FinalMixUp,
  ScoreHidden,  ///< the hidden layer of a reward model that has one
  Score,        ///< a classifier's head, with a row for each label
  Head,
};

/// A tensor's identity. Families map names to roles and targets map roles to names.
struct Role {
  int layer = -1;  ///< -1 outside the layers
  Kind kind = Kind::Embedding;
  bool bias = false;
  int expert = -1;  ///< -1 unless it belongs to a routed expert
  int part = -1;    ///< -1 unless it is a stretch of the rows of a table that is stored in parts

  auto operator<=>(const Role&) const = default;
};

inline constexpr Role kEmbedding{.kind = Kind::Embedding};
inline constexpr Role kLayerEmbedding{.kind = Kind::LayerEmbedding};
inline constexpr Role kFinalNorm{.kind = Kind::FinalNorm};
inline constexpr Role kScoreHidden{.kind = Kind::ScoreHidden};
inline constexpr Role kScore{.kind = Kind::Score};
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

/// Whether rows of this matrix are looked up by token, so that it is not a linear layer.
constexpr bool is_table(Role role) {
  return role.kind == Kind::Embedding || role.kind == Kind::LayerEmbedding ||
         role.kind == Kind::MtpEmbedding || role.kind == Kind::NgramTable;
}

/// Whether these are the taps of a convolution, [channels, taps], to which files give a third axis.
constexpr bool is_convolution(Role role) {
  return !role.bias && (role.kind == Kind::Convolution || role.kind == Kind::NgramConvolution);
}

/// Whether this vector is a parameter of its own, with no ".weight" in its name.
bool is_bare(Role role);

/// A short name that is the same in every family and safe in a path: "embedding", "3.query.bias",
/// "3.expert.17.gate".
std::string to_string(Role role);

}  // namespace bitwright
