#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/files.h"

namespace bitwright {

/// Has the allocator keep freed temporaries. By default glibc hands those of each batch back to the
/// kernel, and faults them in again for the next.
void keep_freed_memory();

/// Hands back what was kept, between stages whose temporaries differ in size.
void release_freed_memory();

/// What this process could take without swapping, within its control groups' limits.
/// `root` stands for "/".
std::int64_t available_memory(const fs::path& root = "/");

/// While it lives, the process trades time for memory: it hands freed memory back at once, and
/// allocate_spilled works. No weight that a run writes depends on it.
class Frugality {
 public:
  explicit Frugality(const fs::path& spill_folder);
  Frugality(const Frugality&) = delete;
  Frugality& operator=(const Frugality&) = delete;
  ~Frugality();
};

bool is_frugal();

/// Zeros in a mapped file that has no name, so that their pages can leave memory at any time.
std::shared_ptr<std::byte> allocate_spilled(std::size_t size);

/// Drops the pages of all spilled memory. Its values stay.
void release_spilled();

}  // namespace bitwright
