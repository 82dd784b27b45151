#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/ranks.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace bitwright {
namespace {

struct Spills {
  std::mutex mutex;
  fs::path folder;
  std::map<std::byte*, std::size_t> mappings;
};

Spills& spills() {
  static Spills instance;
  return instance;
}

void set_allocator([[maybe_unused]] int largest_on_heap, [[maybe_unused]] int kept) {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, largest_on_heap);
  mallopt(M_TRIM_THRESHOLD, kept);
#endif
  release_freed_memory();
}

// A line of /proc/self/cgroup is "ID:CONTROLLERS:PATH", with no controllers in version 2. A limit
// may be set at any level of the path, and "max" is none.
std::int64_t within_control_groups(const fs::path& root, std::int64_t bytes) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const fs::path top = root / (unified ? "sys/fs/cgroup" : "sys/fs/cgroup/memory");
    for (fs::path group = fs::path(line.substr(line.find(":/") + 1)).relative_path();;
         group = group.parent_path()) {
      std::int64_t limit = 0;
      if (std::ifstream(top / group / (unified ? "memory.max" : "memory.limit_in_bytes")) >>
          limit) {
        bytes = std::min(bytes, limit);
      }
      if (group.empty()) break;
    }
  }
  return bytes;
}

}  // namespace

void keep_freed_memory() { set_allocator(32 << 20, 256 << 20); }

void release_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

std::int64_t available_memory(const fs::path& root) {
  std::int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream info(root / "proc/meminfo");
  for (std::string word; info >> word;) {
    if (std::int64_t kilobytes = 0; word == "MemAvailable:" && info >> kilobytes)
      bytes = kilobytes * 1024;
  }
  return within_control_groups(root, bytes);
}

Frugality::Frugality(const fs::path& spill_folder) {
  set_allocator(1 << 20, 16 << 20);
  const std::scoped_lock lock(spills().mutex);
  spills().folder = spill_folder;
}

Frugality::~Frugality() {
  keep_freed_memory();
  const std::scoped_lock lock(spills().mutex);
  spills().folder.clear();
}

bool is_frugal() {
  const std::scoped_lock lock(spills().mutex);
  return !spills().folder.empty();
}

std::shared_ptr<std::byte> allocate_spilled(std::size_t size) {
  std::unique_lock lock(spills().mutex);
  const fs::path path = spills().folder / fmt::format("spill-{}-{}", this_rank().index, getpid());
  RandomAccessFile file(path, 0);
  fs::remove(path);
  // A full disk is then an error here and not a signal later. Small writes also keep the kernel
  // from caching, and so mapping, the file in large pieces.
  const std::vector<std::byte> zeros(1 << 16);
  for (std::size_t done = 0; done < size; done += zeros.size()) {
    file.write(static_cast<std::int64_t>(done), zeros);
  }
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) fail("cannot map {} bytes in {}", size, path.parent_path().string());
  spills().mappings[static_cast<std::byte*>(address)] = size;
  lock.unlock();
  return {static_cast<std::byte*>(address), [size](std::byte* start) {
            const std::scoped_lock held(spills().mutex);
            spills().mappings.erase(start);
            munmap(start, size);
          }};
}

void release_spilled() {
  const std::scoped_lock lock(spills().mutex);
  for (const auto& [start, size] : spills().mappings) release_pages({start, size});
}

}  // namespace bitwright
