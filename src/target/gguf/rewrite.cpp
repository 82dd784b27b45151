#include "target/gguf/rewrite.h"

#include <algorithm>
#include <cstring>

#include "target/gguf/file.h"

namespace bitwright::gguf {
namespace {

constexpr std::size_t kKeyCountAt = 16;  // after the magic, the version and the count of tensors
constexpr std::size_t kKeysAt = 24;

/// A key with its value: the key's length and letters, a u32 type, the text's length and letters.
std::string entry_of(std::string_view key, std::string_view text) {
  Metadata one;
  one.add_text(key, text);
  return one.header({}).substr(kKeysAt, 8 + key.size() + 4 + 8 + text.size());
}

std::string header_with(const File& file, std::string_view key, std::string_view text) {
  const std::byte* start = file.parts.front()->bytes().data();
  std::string header(reinterpret_cast<const char*>(start), file.header_bytes);
  const auto end_of = [&](const Value& value) -> std::size_t {
    return value.bytes.data() + value.bytes.size() - start;
  };
  if (const auto found = file.values.find(key); found != file.values.end()) {
    const std::size_t size = 8 + key.size() + 4 + found->second.bytes.size();
    header.replace(end_of(found->second) - size, size, entry_of(key, text));
  } else {
    std::size_t end = kKeysAt;
    for (const auto& [name, value] : file.values) end = std::max(end, end_of(value));
    header.insert(end, entry_of(key, text));
    const std::uint64_t keys = file.values.size() + 1;
    std::memcpy(&header[kKeyCountAt], &keys, sizeof keys);
  }
  header.resize(padded(std::ssize(header), file.alignment));
  return header;
}

}  // namespace

// Tensors' offsets count from the end of the header, so they hold whatever its size.
void copy_with_text(const fs::path& from, const fs::path& to, std::string_view key,
                    std::string_view text) {
  constexpr std::int64_t kPiece = 1 << 24;
  const File file = open_file(from);
  const std::string header = header_with(file, key, text);
  const auto all = file.parts.front()->bytes();
  const auto data = all.subspan(
      std::min<std::int64_t>(padded(file.header_bytes, file.alignment), std::ssize(all)));
  RandomAccessFile copy(to, std::ssize(header) + std::ssize(data));
  copy.write(0, std::as_bytes(std::span(header)));
  for (std::int64_t first = 0; first < std::ssize(data); first += kPiece) {
    const auto piece = data.subspan(first, std::min(kPiece, std::ssize(data) - first));
    copy.write(std::ssize(header) + first, piece);
    release_pages(piece);
  }
  copy.sync();
}

}  // namespace bitwright::gguf
