#include "checkpoint/dtype.h"

#include <algorithm>
#include <array>

namespace bitwright {
namespace {

struct DtypeRow {
  Dtype dtype;
  std::string_view name;
  int width;
};

constexpr std::array<DtypeRow, 16> kDtypes{{
    {Dtype::Bool, "BOOL", 1},
    {Dtype::U8, "U8", 1},
    {Dtype::I8, "I8", 1},
    {Dtype::F8_E4M3, "F8_E4M3", 1},
    {Dtype::F8_E5M2, "F8_E5M2", 1},
    {Dtype::F8_E8M0, "F8_E8M0", 1},
    {Dtype::U16, "U16", 2},
    {Dtype::I16, "I16", 2},
    {Dtype::F16, "F16", 2},
    {Dtype::BF16, "BF16", 2},
    {Dtype::U32, "U32", 4},
    {Dtype::I32, "I32", 4},
    {Dtype::F32, "F32", 4},
    {Dtype::U64, "U64", 8},
    {Dtype::I64, "I64", 8},
    {Dtype::F64, "F64", 8},
}};

const DtypeRow& row_of(Dtype dtype) { return *std::ranges::find(kDtypes, dtype, &DtypeRow::dtype); }

}  // namespace

std::string_view to_string(Dtype dtype) { return row_of(dtype).name; }

std::optional<Dtype> parse_dtype(std::string_view name) {
  const auto row = std::ranges::find(kDtypes, name, &DtypeRow::name);
  if (row == kDtypes.end()) return std::nullopt;
  return row->dtype;
}

int byte_width(Dtype dtype) { return row_of(dtype).width; }

Dtype to_dtype(FloatType type) {
  switch (type) {
    case FloatType::F16: return Dtype::F16;
    case FloatType::BF16: return Dtype::BF16;
    case FloatType::F32: break;
  }
  return Dtype::F32;
}

std::optional<FloatType> to_float_type(Dtype dtype) {
  for (const FloatType type : {FloatType::F32, FloatType::F16, FloatType::BF16}) {
    if (to_dtype(type) == dtype) return type;
  }
  return std::nullopt;
}

std::optional<std::int64_t> tensor_bytes(Dtype dtype, std::span<const std::int64_t> shape) {
  std::int64_t bytes = byte_width(dtype);
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) return std::nullopt;
  }
  return bytes;
}

}  // namespace bitwright
