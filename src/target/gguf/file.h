#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "target/gguf/header.h"

namespace bitwright::gguf {

/// Limits, far above real files.
inline constexpr std::uint64_t kMaxKeys = 1 << 16;
inline constexpr std::uint64_t kMaxTensors = 1 << 20;  ///< in each part
inline constexpr std::uint64_t kMaxNameBytes = 1024;
inline constexpr std::uint64_t kMaxWeights = std::uint64_t{1} << 48;  ///< in each tensor

/// A value that has been checked to lie within the file, but not decoded.
struct Value {
  ValueType type = ValueType::U8;
  std::span<const std::byte> bytes;  ///< all that follows the type
};

struct StoredTensor {
  TensorRecord record;
  std::span<const std::byte> bytes;
};

/// A mapped GGUF file, or all the parts of a split one.
struct File {
  std::vector<std::unique_ptr<MappedFile>> parts;
  std::vector<fs::path> paths;                       ///< of the parts
  std::map<std::string, Value, std::less<>> values;  ///< those of the first part
  std::string architecture;                          ///< empty if the file names none
  std::vector<StoredTensor> tensors;                 ///< their names are distinct
  std::int64_t header_bytes = 0;                     ///< of the first part, without its padding
  std::int64_t alignment = kAlignment;

  [[nodiscard]] std::int64_t bytes() const;

  /// Absent unless the key has one integer.
  [[nodiscard]] std::optional<std::int64_t> count(std::string_view key) const;

  /// A key's text, or its list of them. Empty if it has neither.
  [[nodiscard]] std::vector<std::string> texts(std::string_view key) const;

  /// Empty unless the key has a list of I32.
  [[nodiscard]] std::vector<std::int32_t> integers(std::string_view key) const;
};

/// How the name of a part of a split model ends: "-00001-of-00003.gguf" for index 0.
std::string part_suffix(std::uint64_t index, std::uint64_t count);

/// Throws InputError, naming the file and the fault, unless every tensor has bytes of its own.
File open_file(const fs::path& path);

}  // namespace bitwright::gguf
