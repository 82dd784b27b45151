#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <span>
#include <utility>

#include "base/files.h"

namespace bitwright {

/// Memory in mapped files that have no names, so that its pages can leave at any time.
class Spill {
 public:
  explicit Spill(fs::path folder) : folder_(std::move(folder)) {}

  /// Zeros, until they are given to `free`.
  [[nodiscard]] std::span<std::byte> allocate(std::size_t size);
  void free(std::span<std::byte> memory);

  /// Drops the pages of all that is allocated. Its values stay.
  void release();

 private:
  fs::path folder_;
  std::mutex mutex_;
  std::map<std::byte*, std::size_t> mappings_;
};

}  // namespace bitwright
