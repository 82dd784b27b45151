#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/float_types.h"

namespace bitwright {

/// The element types of safetensors that fill whole bytes.
enum class Dtype : std::uint8_t {
  Bool,
  U8,
  I8,
  F8_E4M3,
  F8_E5M2,
  F8_E8M0,
  U16,
  I16,
  F16,
  BF16,
  U32,
  I32,
  F32,
  U64,
  I64,
  F64,
};

/// As a header spells it: "BF16".
std::string_view to_string(Dtype dtype);
std::optional<Dtype> parse_dtype(std::string_view name);

int byte_width(Dtype dtype);

Dtype to_dtype(FloatType type);

/// Empty unless `dtype` is F32, F16 or BF16.
std::optional<FloatType> to_float_type(Dtype dtype);

/// The bytes of a tensor; empty if a dimension is negative or the product overflows.
std::optional<std::int64_t> tensor_bytes(Dtype dtype, std::span<const std::int64_t> shape);

}  // namespace bitwright
