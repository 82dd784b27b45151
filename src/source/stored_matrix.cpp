#include "source/stored_matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace bitwright {
namespace {

// Few enough values that they are checked while still in the first-level cache.
constexpr std::int64_t kChunk = 4096;

using Fp8Table = std::array<float, 256>;

Fp8Table tabulate(float (*decode)(std::uint8_t)) {
  Fp8Table table{};
  for (std::size_t code = 0; code < table.size(); ++code) {
    table[code] = decode(static_cast<std::uint8_t>(code));
  }
  return table;
}

const Fp8Table& fp8_table(Dtype dtype) {
  static const Fp8Table kE4m3 = tabulate(from_e4m3);
  static const Fp8Table kE5m2 =  // the high byte of an F16
      tabulate([](std::uint8_t code) { return from_f16(static_cast<std::uint16_t>(code << 8)); });
  return dtype == Dtype::F8_E4M3 ? kE4m3 : kE5m2;
}

void load(const StoredTensor& tensor, std::int64_t first, std::span<float> values) {
  const auto type = to_float_type(tensor.dtype);
  if (!type) fail("{} does not hold floats", tensor.name);
  load_floats(*type, tensor.bytes.subspan(first * byte_width(*type)), values);
}

// The index of the scale of a row's first block. A lone scale serves a whole stack.
std::int64_t first_scale(const StoredMatrix& matrix, std::int64_t row) {
  if (matrix.scales->elements() == 1) return 0;
  const auto [rows, cols] = matrix.shape;
  const std::int64_t band =
      row / rows * blocks_in(rows, matrix.block.rows) + row % rows / matrix.block.rows;
  return band * blocks_in(cols, matrix.block.cols);
}

// `values` lie within one row.
void decode_fp8(const StoredMatrix& matrix, std::int64_t first, std::span<float> values) {
  const Fp8Table& table = fp8_table(matrix.tensor->dtype);
  const auto codes = matrix.tensor->bytes.subspan(first, values.size());
  const std::int64_t width = matrix.block.cols;
  const std::int64_t column = first % matrix.shape.cols;
  std::int64_t index = first_scale(matrix, first / matrix.shape.cols) + column / width;
  std::int64_t end = width - column % width;
  for (std::int64_t i = 0; i < std::ssize(values); end += width) {
    float loaded = 0;
    load(*matrix.scales, index++, {&loaded, 1});
    const float scale = loaded;  // a copy that the stores below cannot alias
    for (const std::int64_t stop = std::min<std::int64_t>(end, std::ssize(values)); i < stop; ++i) {
      values[i] = scale * table[std::to_integer<std::size_t>(codes[i])];
    }
  }
}

std::uint8_t code_at(const StoredMatrix& matrix, std::int64_t index) {
  return std::to_integer<std::uint8_t>(matrix.tensor->bytes[index / 2]) >> (index % 2 * 4) & 15;
}

void decode_mxfp4(const StoredMatrix& matrix, std::int64_t first, std::span<float> values) {
  constexpr std::array<float, 16> kLevels{0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                          -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const auto exponent =
        std::to_integer<std::uint8_t>(matrix.scales->bytes[(first + i) / kMxBlock]);
    values[i] = from_e8m0(exponent) * kLevels[code_at(matrix, first + i)];
  }
}

std::span<const std::byte> bytes_of(const StoredMatrix& matrix, std::int64_t first,
                                    std::int64_t count) {
  const std::int64_t width = byte_width(matrix.tensor->dtype);
  const std::int64_t shared = matrix.mxfp4 ? 2 : 1;
  return matrix.tensor->bytes.subspan(first * width / shared, count * width / shared);
}

// No early exit, so that the loop vectorises.
bool all_finite(std::span<const float> values) {
  int bad = 0;
  for (const float value : values) {
    bad |= static_cast<int>(!(std::abs(value) <= std::numeric_limits<float>::max()));
  }
  return bad == 0;
}

[[noreturn]] void refuse_non_finite(const StoredMatrix& matrix, std::int64_t first,
                                    std::span<const float> values) {
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  const std::int64_t index = first + (bad - values.begin());
  refuse("{}{} holds {} at index {} (row {}, column {}); the checkpoint is damaged",
         matrix.tensor->name, matrix.scales != nullptr ? ", times its scale," : "",
         std::isnan(*bad) ? "a NaN" : "an infinity", index, index / matrix.shape.cols,
         index % matrix.shape.cols);
}

}  // namespace

bool is_fp8(Dtype dtype) { return dtype == Dtype::F8_E4M3 || dtype == Dtype::F8_E5M2; }

void StoredMatrix::decode(std::int64_t first, std::span<float> values) const {
  while (!values.empty()) {
    const std::int64_t most = scales != nullptr ? shape.cols - first % shape.cols : kChunk;
    const auto chunk = values.first(std::min<std::int64_t>(most, std::ssize(values)));
    if (mxfp4) {
      decode_mxfp4(*this, first, chunk);
    } else if (scales != nullptr) {
      decode_fp8(*this, first, chunk);
    } else {
      load(*tensor, first, chunk);
    }
    if (!all_finite(chunk)) refuse_non_finite(*this, first, chunk);
    first += std::ssize(chunk);
    values = values.subspan(chunk.size());
  }
}

void StoredMatrix::append_mxfp4(std::int64_t first, std::int64_t count, Mxfp4Rows& rows) const {
  for (std::int64_t index = first; index < first + count; ++index)
    rows.codes.push_back(code_at(*this, index));
  for (const std::byte exponent : scales->bytes.subspan(first / kMxBlock, count / kMxBlock))
    rows.exponents.push_back(std::to_integer<std::uint8_t>(exponent));
}

void StoredMatrix::fetch(std::int64_t first, std::int64_t count) const {
  fetch_pages(bytes_of(*this, first, count));
}

void StoredMatrix::release(std::int64_t first, std::int64_t count) const {
  release_pages(bytes_of(*this, first, count));
  if (scales != nullptr) release_pages(scales->bytes);
}

}  // namespace bitwright
