#include "codec/compressed_pack.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/pack.h"

namespace bitwright {
namespace {

constexpr std::int64_t kWordBytes = 4;

// FP4 has two zeros, and its table of levels has one.
constexpr std::array<std::uint8_t, 16> kNibbleOfCode{15, 14, 13, 12, 11, 10, 9, 0,
                                                     1,  2,  3,  4,  5,  6,  7};
constexpr std::array<std::uint8_t, 16> kCodeOfNibble{7, 8, 9, 10, 11, 12, 13, 14,
                                                     7, 6, 5, 4,  3,  2,  1,  0};

int stream_bits(Packing packing, const Codec& codec) {
  return packing == Packing::Int8 ? 8 : codec.bits;
}

// Turns codes into the fields that are stored, or back.
void translate(Packing packing, const Codec& codec, bool storing, std::span<std::uint8_t> codes) {
  if (packing == Packing::Nibbles) {
    const auto& table = storing ? kNibbleOfCode : kCodeOfNibble;
    for (std::uint8_t& code : codes) code = table[code];
  } else if (packing == Packing::Int8) {
    const int shift = static_cast<int>(storing ? codec.levels.low : -codec.levels.low);
    for (std::uint8_t& code : codes) code = static_cast<std::uint8_t>(code + shift);
  }
}

std::vector<std::byte> pack_codes(const Quantized& quantized) {
  const Codec& codec = quantized.codec;
  const Packing packing = usual_packing(codec);
  const std::int64_t row_bytes = packed_row_bytes(packing, codec.bits, quantized.cols);
  std::vector<std::byte> bytes(quantized.rows * row_bytes);
  std::vector<std::uint8_t> fields(quantized.cols);
  for (std::int64_t row = 0; row < quantized.rows; ++row) {
    std::copy_n(quantized.codes.begin() + row * quantized.cols, quantized.cols, fields.begin());
    translate(packing, codec, true, fields);
    pack_bit_stream(fields, stream_bits(packing, codec),
                    std::span(bytes).subspan(row * row_bytes, row_bytes));
  }
  return bytes;
}

std::vector<std::uint8_t> unpack_codes(const CompressedMatrix& matrix, std::int64_t first_row,
                                       std::int64_t rows) {
  std::vector<std::uint8_t> codes(rows * matrix.cols);
  for (std::int64_t row = 0; row < rows; ++row) {
    unpack_bit_stream(matrix.code_rows(first_row + row, 1),
                      stream_bits(matrix.packing, matrix.codec),
                      std::span(codes).subspan(row * matrix.cols, matrix.cols));
  }
  translate(matrix.packing, matrix.codec, false, codes);
  return codes;
}

std::int64_t scale_bytes(const Codec& codec) {
  return codec.has_global_scale() ? 1 : byte_width(codec.scale_type);
}

std::vector<std::byte> pack_scales(const Quantized& quantized) {
  const Codec& codec = quantized.codec;
  const std::int64_t groups = codec.groups_in_row(quantized.cols);
  std::vector<float> scales;
  for (std::int64_t row = 0; row < quantized.rows; row += codec.group_rows) {
    const auto first = quantized.scales.begin() + row * groups;
    scales.insert(scales.end(), first, first + groups);
  }
  std::vector<std::byte> bytes(scales.size() * scale_bytes(codec));
  if (codec.has_global_scale()) {
    std::ranges::transform(scales, bytes.begin(), [&](float scale) {
      return std::byte{to_e4m3(scale * quantized.global_scale)};
    });
  } else {
    store_floats(codec.scale_type, scales, bytes);
  }
  return bytes;
}

std::vector<float> unpack_scales(const CompressedMatrix& matrix, std::int64_t first_row,
                                 std::int64_t rows) {
  const Codec& codec = matrix.codec;
  const std::int64_t groups = codec.groups_in_row(matrix.cols);
  const std::int64_t row_bytes = groups * scale_bytes(codec);
  std::vector<float> scales(rows * groups);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t stored_row = (first_row + row) / codec.group_rows;
    const auto bytes = matrix.tensors.scales.subspan(stored_row * row_bytes, row_bytes);
    const auto values = std::span(scales).subspan(row * groups, groups);
    if (codec.has_global_scale()) {
      std::ranges::transform(bytes, values.begin(), [&](std::byte scale) {
        return from_e4m3(std::to_integer<std::uint8_t>(scale)) / matrix.global_scale;
      });
    } else {
      load_floats(codec.scale_type, bytes, values);
    }
  }
  return scales;
}

std::vector<std::byte> pack_zero_points(const Quantized& quantized) {
  const Codec& codec = quantized.codec;
  const std::int64_t groups = codec.groups_in_row(quantized.cols);
  const std::int64_t words = packed_words(quantized.rows, codec.bits);
  std::vector<std::byte> bytes(words * groups * kWordBytes);
  std::vector<std::uint8_t> column(quantized.rows);
  std::vector<std::byte> stream(words * kWordBytes);
  for (std::int64_t group = 0; group < groups; ++group) {
    for (std::int64_t row = 0; row < quantized.rows; ++row) {
      const float scale = quantized.scales[row * groups + group];
      const float level = scale == 0 ? 0 : -quantized.offsets[row * groups + group] / scale;
      column[row] = static_cast<std::uint8_t>(std::lround(level - codec.levels.low));
    }
    pack_bit_stream(column, codec.bits, stream);
    for (std::int64_t word = 0; word < words; ++word) {
      std::copy_n(&stream[word * kWordBytes], kWordBytes,
                  &bytes[(word * groups + group) * kWordBytes]);
    }
  }
  return bytes;
}

void unpack_zero_points(const CompressedMatrix& matrix, std::int64_t first_row, Quantized& out) {
  const Codec& codec = matrix.codec;
  const std::int64_t groups = codec.groups_in_row(matrix.cols);
  const std::int64_t skipped = first_row % 32;  // every 32nd row starts a word
  const std::int64_t first_word = packed_words(first_row - skipped, codec.bits);
  const std::int64_t words = packed_words(skipped + out.rows, codec.bits);
  std::vector<std::uint8_t> column(skipped + out.rows);
  std::vector<std::byte> stream(words * kWordBytes);
  for (std::int64_t group = 0; group < groups; ++group) {
    for (std::int64_t word = 0; word < words; ++word) {
      std::copy_n(&matrix.tensors.zero_points[((first_word + word) * groups + group) * kWordBytes],
                  kWordBytes, &stream[word * kWordBytes]);
    }
    unpack_bit_stream(stream, codec.bits, column);
    for (std::int64_t row = 0; row < out.rows; ++row) {
      const float level = static_cast<float>(column[skipped + row]) + codec.levels.low;
      out.offsets[row * groups + group] = -out.scales[row * groups + group] * level;
    }
  }
}

}  // namespace

Packing usual_packing(const Codec& codec) {
  if (codec.levels.kind == Levels::Kind::E4m3) return Packing::Fp8;
  if (codec.levels.kind == Levels::Kind::Table) return Packing::Nibbles;
  return codec.inputs == InputKind::Float ? Packing::Words : Packing::Int8;
}

std::int64_t packed_row_bytes(Packing packing, int bits, std::int64_t cols) {
  if (packing == Packing::Words) return kWordBytes * packed_words(cols, bits);
  return packing == Packing::Nibbles ? cols / 2 : cols;
}

CompressedTensors<std::vector<std::byte>> pack_compressed(const Quantized& quantized) {
  CompressedTensors<std::vector<std::byte>> tensors{pack_codes(quantized), pack_scales(quantized)};
  if (quantized.codec.offset == OffsetKind::ZeroPoint) {
    tensors.zero_points = pack_zero_points(quantized);
  }
  return tensors;
}

std::span<const std::byte> CompressedMatrix::code_rows(std::int64_t first,
                                                       std::int64_t rows) const {
  const std::int64_t row_bytes = packed_row_bytes(packing, codec.bits, cols);
  return tensors.codes.subspan(first * row_bytes, rows * row_bytes);
}

Quantized unpack_compressed(const CompressedMatrix& matrix, std::int64_t first_row,
                            std::int64_t rows) {
  Quantized quantized{.codec = matrix.codec,
                      .rows = rows,
                      .cols = matrix.cols,
                      .codes = unpack_codes(matrix, first_row, rows),
                      .scales = unpack_scales(matrix, first_row, rows),
                      .global_scale = matrix.global_scale};
  quantized.offsets.resize(quantized.scales.size());
  if (matrix.codec.offset == OffsetKind::ZeroPoint) {
    unpack_zero_points(matrix, first_row, quantized);
  }
  return quantized;
}

}  // namespace bitwright
