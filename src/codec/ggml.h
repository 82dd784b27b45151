#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "codec/quantized.h"

namespace bitwright {

/// One of ggml's tensor types, whether or not we have a codec for it.
struct GgmlType {
  std::uint32_t id = 0;
  std::string_view name;  ///< the codec's name, where there is one
  int block = 1;          ///< weights
  int block_bytes = 0;

  /// The bytes of a whole number of blocks.
  [[nodiscard]] std::int64_t bytes(std::int64_t weights) const {
    return weights / block * block_bytes;
  }

  /// What llama.cpp does to the inputs of a product on a CPU. Its GPU kernels lose no more.
  [[nodiscard]] InputKind inputs() const {
    if (block == 1) return InputKind::Float;
    return block == 256 ? InputKind::Int8In256 : InputKind::Int8In32;
  }
};

/// Null for an id that ggml does not have.
const GgmlType* find_ggml_type(std::uint32_t id);

/// Every codec that we pack: those with codebooks, the other block types, then floats.
std::span<const Codec> ggml_codecs();

/// By name, in any letter case. Null if there is none.
const Codec* find_ggml_codec(std::string_view name);

/// The type that stores one of ggml_codecs().
const GgmlType& ggml_type(const Codec& codec);

/// Fills `bytes`, which has exactly the size of the blocks, on all threads.
void pack_ggml(const Quantized& quantized, std::span<std::byte> bytes);

/// False for the types that hold no weights, such as integers.
bool is_decodable(const GgmlType& type);

/// Decodes whole blocks on all threads, with ggml's own decoder. Any bytes are valid.
void decode_ggml(const GgmlType& type, std::span<const std::byte> bytes, std::span<float> weights);

}  // namespace bitwright
