#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codec/ggml.h"

// A GGUF file is "GGUF", a u32 version, u64 counts of tensors and of keys, the keys with their
// values, the tensor records, and then the tensors, each padded to the alignment.

namespace bitwright::gguf {

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr std::int64_t kAlignment = 32;  ///< unless general.alignment gives another

enum class ValueType : std::uint8_t {
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  F32,
  Bool,
  String,
  Array,
  U64,
  I64,
  F64
};

constexpr std::int64_t padded(std::int64_t bytes, std::int64_t alignment = kAlignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

struct TensorRecord {
  std::string name;
  std::vector<std::int64_t> shape;  ///< outermost first; the file has them the other way round
  GgmlType type;
  std::int64_t offset = 0;  ///< from the end of the padded header

  [[nodiscard]] std::int64_t cols() const { return shape.empty() ? 1 : shape.back(); }
  [[nodiscard]] std::int64_t rows() const;
  [[nodiscard]] std::int64_t row_bytes() const { return type.bytes(cols()); }
  [[nodiscard]] std::int64_t bytes() const { return rows() * row_bytes(); }
};

/// Keys and values, encoded as they are added, in the types that llama.cpp insists on.
class Metadata {
 public:
  /// Stored as u32. Throws InputError if it does not fit.
  void add_count(std::string_view key, std::int64_t value);
  void add_integer(std::string_view key, std::int32_t value);
  void add_real(std::string_view key, double value);
  void add_flag(std::string_view key, bool value);
  void add_text(std::string_view key, std::string_view value);
  void add_list(std::string_view key, std::span<const std::string> values);
  void add_list(std::string_view key, std::span<const std::int32_t> values);
  void add_list(std::string_view key, std::span<const float> values);
  void add_wide_list(std::string_view key, std::span<const std::int64_t> values);  ///< as u64
  void add_flags(std::string_view key, const std::vector<bool>& values);

  /// `bytes` are all that follows the type in a file.
  void add_stored(std::string_view key, ValueType type, std::span<const std::byte> bytes);

  /// The keys of one part of a split model.
  void add_split(std::size_t part, std::size_t parts, std::size_t all_tensors);

  /// Everything before the first tensor, with its padding. Its size depends on neither the types
  /// nor the offsets of the tensors.
  [[nodiscard]] std::string header(std::span<const TensorRecord> tensors) const;

 private:
  void start(std::string_view key, ValueType type);
  void start_list(std::string_view key, ValueType type, std::size_t count);

  std::string encoded_;
  std::uint64_t keys_ = 0;
};

}  // namespace bitwright::gguf
