#include "base/spill.h"

#include <sys/mman.h>

#include <random>
#include <vector>

#include "base/error.h"

namespace bitwright {

std::span<std::byte> Spill::allocate(std::size_t size) {
  std::random_device random;  // runs on other machines may share the folder
  const fs::path path = folder_ / fmt::format("spill-{:08x}{:08x}", random(), random());
  RandomAccessFile file(path, 0);
  fs::remove(path);
  // A full disk is then an error here and not a signal later. Small writes also keep the kernel
  // from caching, and so mapping, the file in large pieces.
  const std::vector<std::byte> zeros(1 << 16);
  for (std::size_t done = 0; done < size; done += zeros.size()) {
    file.write(static_cast<std::int64_t>(done), zeros);
  }
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) fail("cannot map {} bytes in {}", size, folder_.string());
  const std::scoped_lock lock(mutex_);
  mappings_[static_cast<std::byte*>(address)] = size;
  return {static_cast<std::byte*>(address), size};
}

void Spill::free(std::span<std::byte> memory) {
  const std::scoped_lock lock(mutex_);
  mappings_.erase(memory.data());
  munmap(memory.data(), memory.size());
}

void Spill::release() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [start, size] : mappings_) release_pages({start, size});
}

}  // namespace bitwright
