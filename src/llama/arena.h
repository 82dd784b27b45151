#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/files.h"

namespace bitwright::llama {

/// Memory that helpers map too. A page takes none until it is written.
class Arena {
 public:
  /// Given a `folder`, it is a nameless file there, whose pages can be released.
  explicit Arena(const fs::path& folder = {});
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// Once, before any helper uses it.
  void allocate(std::int64_t bytes);

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  [[nodiscard]] bool is_frugal() const { return frugal_; }

  /// Drops a file's pages from this process's memory.
  void release() const;

 private:
  bool frugal_;
  int descriptor_;
  std::span<std::byte> bytes_;
};

}  // namespace bitwright::llama
