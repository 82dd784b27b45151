#include "base/memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace bitwright {
namespace {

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

}  // namespace bitwright
