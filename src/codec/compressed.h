#pragma once

#include <cstdint>
#include <vector>

#include "codec/codec.h"

namespace bitwright {

inline constexpr int kFp8Block = 128;
inline constexpr int kNvfp4Group = 16;

/// Signed integers, named like "int4g128a": "g" gives the group, without which a row has one
/// scale, and "a" marks a zero point.
Codec integer_codec(int bits, int group, bool symmetric, FloatType scale_type,
                    InputKind inputs = InputKind::Float);

/// FP8 E4M3 with a scale for each `group_rows` x `group` weights, as in Codec.
Codec fp8_codec(int group, int group_rows, FloatType scale_type, InputKind inputs);

/// FP4 E2M1 with an FP8 scale for each 16 weights.
Codec nvfp4_codec(InputKind inputs);

/// Every codec that we write in compressed-tensors, except the float one.
std::vector<Codec> compressed_codecs(FloatType scale_type);

}  // namespace bitwright
