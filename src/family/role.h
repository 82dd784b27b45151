#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace bitwright {

/// What a tensor does. Within a layer, kinds are in the order in which the model uses them.
enum class Kind : std::uint8_t {
  Embedding,
  AttentionNorm,
  Query,
  Key,
  Value,
  QueryNorm,
  KeyNorm,
  Output,
  MlpNorm,
  Gate,
  Up,
  Down,
  FinalNorm,
  Head,
};

/// A tensor's identity. Families map names to roles and targets map roles to names.
struct Role {
  int layer = -1;  ///< -1 outside the layers
  Kind kind = Kind::Embedding;
  bool bias = false;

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

/// A short name that is the same in every family and safe in a path: "embedding", "3.query.bias".
std::string to_string(Role role);

}  // namespace bitwright
