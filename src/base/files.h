#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace bitwright {

namespace fs = std::filesystem;

/// A whole file, without its byte-order mark. Throws InputError if it cannot be read.
std::string read_text(const fs::path& path);

/// Writes beside `path` and renames, so that the file is whole or absent.
void write_text(const fs::path& path, std::string_view text);

/// A file mapped read-only. Throws InputError if it cannot be opened.
class MappedFile {
 public:
  explicit MappedFile(const fs::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
};

/// Drops the pages behind part of a MappedFile from resident memory. They stay readable.
void release_pages(std::span<const std::byte> mapped);

/// Starts to read the pages behind part of a MappedFile. A fault would read far around them too.
void fetch_pages(std::span<const std::byte> mapped);

/// Flushes a file that was written before to the disk.
void sync_file(const fs::path& path);

/// A file of a known size, zero until written, accessed in any order and from any thread.
class RandomAccessFile {
 public:
  /// What becomes of the bytes of a file that exists.
  enum class Old : std::uint8_t { Drop, Keep };

  RandomAccessFile(const fs::path& path, std::int64_t size, Old old = Old::Drop);
  RandomAccessFile(const RandomAccessFile&) = delete;
  RandomAccessFile& operator=(const RandomAccessFile&) = delete;
  ~RandomAccessFile();

  void write(std::int64_t offset, std::span<const std::byte> bytes);
  void read(std::int64_t offset, std::span<std::byte> bytes) const;

  /// Flushes to the disk, which surfaces any delayed write error.
  void sync();

  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  fs::path path_;
  int descriptor_;
};

}  // namespace bitwright
