#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/quantized.h"

namespace bitwright {

/// ggml's types in which a level is a word of a codebook, from small to large.
std::vector<Codec> ggml_codebook_codecs();

/// Packs whole blocks of one of those, from weight `first` on.
void pack_codebook_blocks(const Quantized& quantized, std::int64_t first,
                          std::span<std::byte> bytes);

}  // namespace bitwright
