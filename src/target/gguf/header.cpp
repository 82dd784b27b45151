#include "target/gguf/header.h"

#include <ranges>
#include <utility>

#include "base/error.h"

namespace bitwright::gguf {
namespace {

constexpr std::uint32_t kVersion = 3;

template <class Stored, class Value>
void put(std::string& out, Value value) {
  const auto stored = static_cast<Stored>(value);
  out.append(reinterpret_cast<const char*>(&stored), sizeof stored);
}

void put_text(std::string& out, std::string_view text) {
  put<std::uint64_t>(out, text.size());
  out += text;
}

}  // namespace

std::int64_t TensorRecord::rows() const {
  std::int64_t product = 1;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) product *= shape[axis];
  return product;
}

void Metadata::start(std::string_view key, ValueType type) {
  ++keys_;
  put_text(encoded_, key);
  put<std::uint32_t>(encoded_, type);
}

void Metadata::start_list(std::string_view key, ValueType type, std::size_t count) {
  start(key, ValueType::Array);
  put<std::uint32_t>(encoded_, type);
  put<std::uint64_t>(encoded_, count);
}

void Metadata::add_count(std::string_view key, std::int64_t value) {
  if (!std::in_range<std::uint32_t>(value)) {
    refuse("GGUF has 32 bits for {}, too few for {}; correct config.json", key, value);
  }
  start(key, ValueType::U32);
  put<std::uint32_t>(encoded_, value);
}

void Metadata::add_integer(std::string_view key, std::int32_t value) {
  start(key, ValueType::I32);
  put<std::int32_t>(encoded_, value);
}

void Metadata::add_real(std::string_view key, double value) {
  start(key, ValueType::F32);
  put<float>(encoded_, value);
}

void Metadata::add_flag(std::string_view key, bool value) {
  start(key, ValueType::Bool);
  put<std::uint8_t>(encoded_, value);
}

void Metadata::add_text(std::string_view key, std::string_view value) {
  start(key, ValueType::String);
  put_text(encoded_, value);
}

void Metadata::add_list(std::string_view key, std::span<const std::string> values) {
  start_list(key, ValueType::String, values.size());
  for (const std::string& value : values) put_text(encoded_, value);
}

void Metadata::add_list(std::string_view key, std::span<const std::int32_t> values) {
  start_list(key, ValueType::I32, values.size());
  for (const std::int32_t value : values) put<std::int32_t>(encoded_, value);
}

void Metadata::add_list(std::string_view key, std::span<const float> values) {
  start_list(key, ValueType::F32, values.size());
  for (const float value : values) put<float>(encoded_, value);
}

void Metadata::add_wide_list(std::string_view key, std::span<const std::int64_t> values) {
  start_list(key, ValueType::U64, values.size());
  for (const std::int64_t value : values) put<std::uint64_t>(encoded_, value);
}

void Metadata::add_flags(std::string_view key, const std::vector<bool>& values) {
  start_list(key, ValueType::Bool, values.size());
  for (const bool value : values) put<std::uint8_t>(encoded_, value);
}

void Metadata::add_stored(std::string_view key, ValueType type, std::span<const std::byte> bytes) {
  start(key, type);
  encoded_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

void Metadata::add_split(std::size_t part, std::size_t parts, std::size_t all_tensors) {
  start("split.no", ValueType::U16);
  put<std::uint16_t>(encoded_, part);
  start("split.count", ValueType::U16);
  put<std::uint16_t>(encoded_, parts);
  start("split.tensors.count", ValueType::I32);
  put<std::int32_t>(encoded_, all_tensors);
}

std::string Metadata::header(std::span<const TensorRecord> tensors) const {
  std::string out(kMagic);
  put<std::uint32_t>(out, kVersion);
  put<std::uint64_t>(out, tensors.size());
  put<std::uint64_t>(out, keys_);
  out += encoded_;
  for (const TensorRecord& tensor : tensors) {
    put_text(out, tensor.name);
    put<std::uint32_t>(out, tensor.shape.size());
    for (const std::int64_t size : std::views::reverse(tensor.shape)) put<std::uint64_t>(out, size);
    put<std::uint32_t>(out, tensor.type.id);
    put<std::uint64_t>(out, tensor.offset);
  }
  out.resize(padded(std::ssize(out)));
  return out;
}

}  // namespace bitwright::gguf
